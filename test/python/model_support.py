"""Builds one small model in every form that Tote offers, each starting from the same weights."""

import copy

import torch
from table_support import assert_near
from torch import nn

import tote.torch
from tote.torch import EmbeddingTables, Feature, Table

USERS, ITEMS, WIDTH = 30, 40, 8
FORMS = ["converted", "by name"]


class Plain(nn.Module):
    """Embeds a user, an item, and a padded history that shares the items' table."""

    def __init__(self, sparse=False):
        super().__init__()
        self.users = nn.Embedding(USERS, WIDTH, sparse=sparse)
        self.items = nn.Embedding(ITEMS, WIDTH, padding_idx=0, sparse=sparse)
        self.history = nn.EmbeddingBag(ITEMS, WIDTH, mode="mean", padding_idx=0, sparse=sparse)
        self.history.weight = self.items.weight
        self.head = nn.Linear(3 * WIDTH, 1)

    def embed(self, users, items, history):
        return torch.cat([self.users(users), self.items(items), self.history(history)], 1)

    def forward(self, users, items, history):
        return self.head(self.embed(users, items, history).tanh()).squeeze(1)

    def tables(self):
        return [self.users.weight, self.items.weight]


class ByName(Plain):
    def __init__(self, plain, **options):
        nn.Module.__init__(self)
        self.embeddings = EmbeddingTables(
            {"users": Table(USERS, WIDTH), "items": Table(ITEMS, WIDTH, padding_idx=0)},
            features={
                "user": "users",
                "item": "items",
                "history": Feature("items", pooling="mean"),
            },
            pooling="none",
            device=plain.head.weight.device,
            **options,
        )
        for index, table in enumerate(plain.tables()):
            self.embeddings.write(index, table.detach())
        self.head = copy.deepcopy(plain.head)

    def embed(self, users, items, history):
        found = self.embeddings({"user": users, "item": items, "history": history})
        return torch.cat([found["user"], found["item"], found["history"]], 1)

    def tables(self):
        return [self.embeddings.weight(0), self.embeddings.weight(1)]


def twins(form, device, seed=0, sparse=False, **options):
    """Returns a model of plain PyTorch and its equal on Tote. `options` make the tables fused."""
    torch.manual_seed(seed)
    plain = Plain(sparse).to(device)
    if form == "converted":
        return plain, tote.torch.convert(copy.deepcopy(plain))
    return plain, ByName(plain, **options)


def batch(device, seed=0, size=6):
    random = torch.Generator().manual_seed(seed)
    history = torch.randint(ITEMS, (size, 4), generator=random)
    history[0, 1:] = history[1] = 0
    ids = torch.randint(USERS, (size,), generator=random), history[:, 0].roll(1), history
    return tuple(each.to(device) for each in ids)


def loss_of(model, seed=0, size=6):
    device = next(model.parameters()).device
    return (model(*batch(device, seed, size)) - 1).square().mean()


def fit(model, optimizer, steps=3, first=0):
    for seed in range(first, first + steps):
        optimizer.zero_grad()
        loss_of(model, seed).backward()
        optimizer.step()


def values(model):
    return [each.detach().clone() for each in (*model.tables(), *model.head.parameters())]


def assert_twins(plain, ours):
    assert_near(values(ours), values(plain))
