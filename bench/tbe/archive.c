/* Reads an archive's members with libzip, if the build found it. */
#include "archive.h"

#ifdef BENCH_LIBZIP
#include <string.h>
#include <zip.h>

static _Noreturn void unreadable(const char *path, zip_error_t *error) {
  fail("cannot read %s: %s; give a file as torch.save writes it, not packed with gzip", path,
       zip_error_strerror(error));
}

file_span archive_read(const char *path, const char *name) {
  int code = 0;
  zip_t *archive = zip_open(path, ZIP_RDONLY, &code);
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  if (!archive) unreadable(path, &error);
  zip_stat_t member;
  for (zip_uint64_t i = 0; zip_stat_index(archive, i, ZIP_FL_ENC_RAW, &member) == 0; i++) {
    const char *below = strchr(member.name, '/');
    if (!below || strcmp(below + 1, name) != 0) continue;
    zip_file_t *file = zip_fopen_index(archive, i, 0);
    if (!file) unreadable(path, zip_get_error(archive));
    unsigned char *data = allocate((int64_t)member.size, 1);
    const zip_int64_t size = zip_fread(file, data, member.size);
    if (size < 0) unreadable(path, zip_file_get_error(file));
    zip_fclose(file);
    zip_discard(archive);
    return (file_span){path, data, (uint64_t)size};
  }
  fail("%s has no member %s; write it again with torch.save", path, name);
}
#else
file_span archive_read(const char *path, const char *name) {
  (void)name;
  fail("reading %s takes libzip, which this build lacks; install libzip-dev and build again", path);
}
#endif
