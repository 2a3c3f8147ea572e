/* These tests check which files a save may replace, and what the new file keeps of the old one. */
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "stored.h"

static stored some_tables(void) {
  return random_tables((tote_embedding_options){TABLES(TABLE(.rows = 5, .width = 8))});
}

static struct stat facts_of(const char *path) {
  struct stat about;
  CHECK(!lstat(path, &about));
  return about;
}

static tote_status convert_file(const char *from, const char *to) {
  const tote_conversion table = {.struct_size = sizeof table, .type = TOTE_INT8};
  const tote_convert_options options = {sizeof options, &table, .table_count = 1};
  return tote_convert_checkpoint(context(), open_checkpoint(from), &options, to);
}

static void check_refused(const char *path, const char *words) {
  const stored s = some_tables();
  const tote_view before = read_file(path);
  FAILS(tote_checkpoint_save(context(), s.embedding, s.tables, path, NULL), TOTE_IO_ERROR, words);
  FAILS(convert_file(save(s, scratch_path("in")), path), TOTE_IO_ERROR, words);
  CHECK(same_bits(before, read_file(path)));
}

CASE(replacing, a_table_file_is_refused_open_or_not) {
  zeroed_tables(
      (tote_embedding_options){TABLES(TABLE(.rows = 5, .width = 3, .placement = TOTE_PLACE_FILE))});
  check_refused(scratch_path("tables"), "/tables: it is a table file");
  write_file(scratch_path("closed"), read_file(STORED "version-1.tables"));
  check_refused(scratch_path("closed"), "/closed: it is a table file");
}

CASE(replacing, a_read_only_file_is_refused) {
  const char *path = save(some_tables(), scratch_path("model"));
  CHECK(!chmod(path, 0444));
  check_refused(path, "it is read-only (mode 0444)");
}

CASE(replacing, the_owner_and_the_group_stay) {
  const char *path = save(some_tables(), scratch_path("model"));
  if (chown(path, 1234, 5678)) skip("only root can give a file away");
  const struct stat after = facts_of(save(some_tables(), path));
  CHECK(after.st_uid == 1234 && after.st_gid == 5678);
}

CASE(replacing, an_access_control_list_stays) {
  /* A version, and then a tag with permissions and an id for the owner, user 1234, the group, the
   * mask and others. */
  const uint32_t list[] = {2, 0x60001, ~0u, 0x40002, 1234, 0x4, ~0u, 0x40010, ~0u, 0x20, ~0u};
  const char *path = save(some_tables(), scratch_path("model")), *key = "system.posix_acl_access";
  if (setxattr(path, key, list, sizeof list, 0)) skip("the file system has no such lists");
  uint32_t after[COUNT(list)] = {0};
  CHECK_EQUAL(getxattr(save(some_tables(), path), key, after, sizeof after), sizeof list);
  CHECK(!memcmp(list, after, sizeof list));
}

CASE(replacing, links_to_nothing_are_followed) {
  const char *link = scratch_path("latest"), *next = scratch_path("next");
  CHECK(!symlink("next", link) && !symlink(scratch_path("model"), next));
  const stored s = some_tables();
  save(s, link);
  CHECK(S_ISLNK(facts_of(link).st_mode) && S_ISLNK(facts_of(next).st_mode));
  check_same(s, map(open_checkpoint(scratch_path("model"))));
}

CASE(replacing, a_converted_file_is_no_more_open_than_its_source) {
  const char *in = save(some_tables(), scratch_path("in")), *out = scratch_path("out");
  CHECK(!chmod(in, 0600));
  OK(convert_file(in, out));
  CHECK_EQUAL(facts_of(out).st_mode & 0777, 0600);
  CHECK(!chmod(in, 0440) && !chmod(out, 0666));
  OK(convert_file(in, out));
  CHECK_EQUAL(facts_of(out).st_mode & 0777, 0640);
  if (chown(in, (uid_t)-1, 5678)) return;
  OK(convert_file(in, out)); /* The group of `out` could not read `in`. */
  CHECK_EQUAL(facts_of(out).st_mode & 0777, 0600);
}
