/* Trains a rating model on nine tenths of a MovieLens folder, and tests it on the other tenth.
 * Then saves it, quantizes it, and serves that tenth again from each file. */
#include <getopt.h>
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "files.h"
#include "model.h"
#include "support.h"

static const char usage[] =
    "usage: movielens FOLDER [--seed N] [--epochs N] [--backend NAME] [--output FOLDER]\n"
    "  FOLDER     holds MovieLens's ratings.csv and movies.csv\n"
    "  --seed     of the split, the first weights and the order of training (default 1)\n"
    "  --epochs   passes over the training ratings (default 10)\n"
    "  --backend  auto, gpu, cpu, cuda or hip (default auto)\n"
    "  --output   a folder to keep the model's files in (default: none are kept)";

typedef struct settings {
  const char *folder, *output;
  int64_t seed, epochs;
  tote_backend backend;
} settings;

static int64_t parse_count(const char *flag, const char *text) {
  size_t digits = strspn(text, "0123456789");
  if (digits < 1 || digits > 18 || text[digits])
    fail("%s is \"%s\"; give a whole number from 0 up, of at most 18 digits", flag, text);
  return strtoll(text, NULL, 10);
}

static tote_backend parse_backend(const char *text) {
  for (tote_backend backend = TOTE_BACKEND_AUTO; backend <= TOTE_BACKEND_HIP; backend++)
    if (strcmp(text, tote_backend_name(backend)) == 0) return backend;
  fail("--backend is \"%s\"; give auto, gpu, cpu, cuda or hip", text);
}

static settings parse_arguments(int argc, char **argv) {
  static const struct option flags[] = {
      {"seed", required_argument, NULL, 's'},    {"epochs", required_argument, NULL, 'e'},
      {"backend", required_argument, NULL, 'b'}, {"output", required_argument, NULL, 'o'},
      {"help", no_argument, NULL, 'h'},          {NULL, 0, NULL, 0}};
  settings chosen = {.seed = 1, .epochs = 10};
  for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
    switch (flag) {
    case 's': chosen.seed = parse_count("--seed", optarg); break;
    case 'e': chosen.epochs = parse_count("--epochs", optarg); break;
    case 'b': chosen.backend = parse_backend(optarg); break;
    case 'o': chosen.output = optarg; break;
    case 'h': puts(usage); exit(0);
    default: fail("%s", usage);
    }
  }
  if (optind != argc - 1) fail("give one folder\n%s", usage);
  chosen.folder = argv[optind];
  return chosen;
}

/* Shuffles by Fisher-Yates on Knuth's 64-bit generator, so a seed means the same everywhere. */
static void shuffle(rating *ratings, int64_t count, uint64_t *state) {
  for (int64_t i = count - 1; i > 0; i--) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    rating *other = &ratings[(*state >> 24) % (uint64_t)(i + 1)], swapped = *other;
    *other = ratings[i];
    ratings[i] = swapped;
  }
}

static bool is_liked(const rating *r) { return r->stars >= 4; }

static int compare_floats(const void *left, const void *right) {
  float a = *(const float *)left, b = *(const float *)right;
  return (a > b) - (a < b);
}

/* Returns the chance that a liked rating outscores one that is not, with a tie as a half. */
static double area_under_curve(const rating *ratings, const float *scores, int64_t count) {
  float *sorted = allocate(count, sizeof *sorted);
  int64_t others = 0, first_liked = count;
  for (int64_t i = 0; i < count; i++)
    sorted[is_liked(&ratings[i]) ? --first_liked : others++] = scores[i];
  if (others == 0 || others == count)
    fail("AUC needs held-out ratings both under 4 and from 4 up, and the %" PRId64
         " held out have %" PRId64 " under 4; give more ratings",
         count, others);
  qsort(sorted, (size_t)others, sizeof *sorted, compare_floats);
  qsort(sorted + others, (size_t)(count - others), sizeof *sorted, compare_floats);

  double wins = 0;
  for (int64_t i = others, below = 0, up_to = 0; i < count; i++) {
    while (below < others && sorted[below] < sorted[i]) below++;
    while (up_to < others && sorted[up_to] <= sorted[i]) up_to++;
    wins += (double)(below + up_to) / 2;
  }
  free(sorted);
  return wins / (double)others / (double)(count - others);
}

static double evaluate(model *m, const rating *ratings, int64_t count) {
  float *scores = allocate(count, sizeof *scores);
  model_predict(m, ratings, count, scores);
  double area = area_under_curve(ratings, scores, count);
  free(scores);
  return area;
}

/* Quantizes the model and serves it on the CPU, whichever device did the training. */
static void serve(const char *trained, const dataset *data, const rating *ratings, int64_t count) {
  static const tote_type types[] = {TOTE_FP32, TOTE_FP16, TOTE_FP8,
                                    TOTE_INT8, TOTE_INT4, TOTE_INT2};
  const tote_context_options options = {.struct_size = sizeof options, .backend = TOTE_BACKEND_CPU};
  tote_context *context = NULL;
  check(tote_context_create(&options, &context));
  puts("\nserved from     bytes     AUC");
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    const char *name = tote_type_name(types[i]), *path = file_named(name);
    model_quantize(context, trained, path, types[i]);
    model *m = model_map(context, data, path);
    printf("%-8s %12" PRId64 "  %.4f\n", name, model_file_bytes(m), evaluate(m, ratings, count));
    model_destroy(m);
  }
  tote_context_destroy(context);
}

int main(int argc, char **argv) {
  const settings chosen = parse_arguments(argc, argv);
  setvbuf(stdout, NULL, _IOLBF, 0);

  dataset data = dataset_read(chosen.folder);
  printf("%" PRId64 " ratings, %" PRId64 " users, %" PRId64 " movies, %" PRId64 " genres\n",
         data.rating_count, data.user_count, data.movie_count, data.genre_count);
  if (data.rating_count < 20)
    fail("%s/ratings.csv has %" PRId64 " ratings; holding out a tenth takes 20 or more",
         chosen.folder, data.rating_count);
  files_start(chosen.output);

  uint64_t random = (uint64_t)chosen.seed;
  shuffle(data.ratings, data.rating_count, &random);
  const int64_t held_out = data.rating_count / 10, training = data.rating_count - held_out;

  tote_context *context = NULL;
  const tote_context_options options = {.struct_size = sizeof options, .backend = chosen.backend};
  tote_context_info info = {.struct_size = sizeof info};
  check(tote_context_create(&options, &context));
  check(tote_context_describe(context, &info));
  printf("training on %" PRId64 " ratings, back end %s\n", training,
         tote_backend_name(info.backend));

  model *m = model_create(context, &data, (uint64_t)chosen.seed);
  for (int64_t epoch = 1; epoch <= chosen.epochs; epoch++) {
    shuffle(data.ratings, training, &random);
    printf("epoch %" PRId64 ": loss %.4f\n", epoch, model_train(m, data.ratings, training));
  }
  printf("held-out AUC %.4f, for a rating of 4 or more, on %" PRId64 " ratings\n",
         evaluate(m, data.ratings + training, held_out), held_out);
  const char *trained = file_named("trained");
  model_save(m, trained);
  model_destroy(m);
  tote_context_destroy(context);

  serve(trained, &data, data.ratings + training, held_out);
  dataset_free(&data);
  return 0;
}
