/* This file recognizes common formats that are not safetensors, so that the error can say what a
 * file is and how to convert it. */
#include <string.h>

#include "checkpoint/format.h"

#define FROM_PYTORCH                                                                               \
  "convert it in Python with safetensors.torch.save_file(torch.load(IN, weights_only=True), "      \
  "OUT), first taking out the state dict if it is nested"
#define PICKLE "a Python pickle, such as an older PyTorch file; " FROM_PYTORCH
#define UTF_16 "text in UTF-16; if it is an index.json, save it as UTF-8"
#define COMPRESSED "compressed; unpack it first"

static const struct {
  const char *magic;
  const char *within; /* must also be among the first bytes, where a zip names its first member */
  const char *what;
} FORMATS[] = {
    {"PK\3\4", ".npy",
     "a NumPy archive (.npz); convert it in Python with "
     "safetensors.numpy.save_file(dict(numpy.load(IN)), OUT)"},
    {"PK\3\4", "/data", "a PyTorch file (.pt, .pth or .bin); " FROM_PYTORCH},
    {"PK\3\4", "", "a zip archive; unpack it, or if torch.save wrote it, " FROM_PYTORCH},
    {"\x93NUMPY", "",
     "a NumPy array (.npy); convert it in Python with "
     "safetensors.numpy.save_file({\"NAME\": numpy.load(IN)}, OUT)"},
    {"\x80\2", "", PICKLE},
    {"\x80\3", "", PICKLE},
    {"\x80\4", "", PICKLE},
    {"\x80\5", "", PICKLE},
    {"\x89HDF", "",
     "an HDF5 file, such as Keras writes; read its arrays in Python with h5py, and write them with "
     "safetensors.numpy.save_file"},
    {"GGUF", "", "a GGUF file; use the safetensors files that it was made from"},
    {TOTE_TABLE_FILE_MAGIC, "",
     "a table file; open it with tote_tables_open (in Python, a module's file argument), and save "
     "a checkpoint from there"},
    {"version https://git-lfs", "", "a Git LFS pointer; fetch the file with `git lfs pull`"},
    {"\x1f\x8b", "", COMPRESSED},
    {"\x28\xb5\x2f\xfd", "", COMPRESSED},
    {"\xfd\x37zXZ", "", COMPRESSED},
    {"\xff\xfe", "", UTF_16},
    {"\xfe\xff", "", UTF_16}};

tote_status tote_refuse_other_formats(const char *start, size_t bytes) {
  for (size_t i = 0; i < sizeof FORMATS / sizeof *FORMATS; i++) {
    const char *magic = FORMATS[i].magic, *within = FORMATS[i].within;
    TOTE_REQUIRE_IN_FILE(strncmp(start, magic, strlen(magic)) ||
                             !memmem(start, bytes, within, strlen(within)),
                         "it is not a safetensors file: it is %s", FORMATS[i].what);
  }
  return TOTE_OK;
}
