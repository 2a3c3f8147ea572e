#include "dataset.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "csv.h"
#include "support.h"

#define DIGITS "0123456789"

enum { MAX_GENRES = 1000 };

static int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

static int compare_movies(const void *left, const void *right) {
  const movie *a = left, *b = right;
  return compare(a->id, b->id);
}

static int compare_ratings(const void *left, const void *right) {
  const rating *a = left, *b = right;
  return a->user_id != b->user_id ? compare(a->user_id, b->user_id) : compare(a->movie, b->movie);
}

/* A data frame may write 7 as 7.0. But 7.000 may mean 7000, so that is refused. */
static int64_t read_id(const csv *file, int column) {
  const char *text = csv_field(file, column);
  size_t digits = strspn(text, DIGITS);
  if (digits < 1 || digits > 18 || (text[digits] && strcmp(text + digits, ".0") != 0))
    csv_reject(file, column, "write an id as a whole number of up to 18 digits, such as 1234");
  return strtoll(text, NULL, 10);
}

/* No rating reaches a thousand, so a comma in one can only be a decimal comma. */
static float read_stars(const csv *file, int column) {
  char text[32], *end = NULL;
  size_t length = (size_t)snprintf(text, sizeof text, "%s", csv_field(file, column));
  char *comma = strchr(text, ',');
  if (comma) *comma = '.';
  float stars = strtof(text, &end);
  if (end != text + strlen(text) || length >= sizeof text || !(stars >= 0.5f && stars <= 5))
    csv_reject(file, column, "write a rating as a number from 0.5 to 5");
  return stars;
}

/* Any other name may be one of these in another spelling, which would split a genre in two. */
static void warn_if_unusual(const csv *file, const char *path, const char *name) {
  static const char *const usual[] = {"Action",   "Adventure",   "Animation",
                                      "Children", "Children's",  "Comedy",
                                      "Crime",    "Documentary", "Drama",
                                      "Fantasy",  "Film-Noir",   "Horror",
                                      "IMAX",     "Musical",     "Mystery",
                                      "Romance",  "Sci-Fi",      "Thriller",
                                      "War",      "Western",     "(no genres listed)"};
  for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
    if (strcasecmp(name, usual[i]) == 0) return;
  fprintf(stderr,
          "movielens: %s:%" PRId64 ": \"%.80s\" is none of MovieLens's genres, so it counts as a "
          "new one; check its spelling\n",
          path, csv_line(file), name);
}

/* Splits a field such as "Comedy|Drama", and adds to `names` the genres that are new. */
static void read_genres(const csv *file, int column, dataset *data, const char **names,
                        movie *entry) {
  for (char *name = strtok(csv_field(file, column), "|"); name; name = strtok(NULL, "|")) {
    name += strspn(name, " ");
    for (size_t end = strlen(name); end > 0 && name[end - 1] == ' ';) name[--end] = '\0';
    if (!*name) continue;
    int32_t genre = 0;
    while (genre < data->genre_count && strcasecmp(names[genre], name) != 0) genre++;
    if (genre == MAX_GENRES || entry->genre_count == MAX_MOVIE_GENRES)
      csv_reject(file, column, "keep to 32 genres for a movie and 1000 in all, with | between");
    if (genre == data->genre_count) names[data->genre_count++] = name;
    entry->genres[entry->genre_count++] = genre;
  }
}

static void read_movies(const char *path, dataset *data) {
  enum { ID, GENRES };
  static const char *const columns[] = {"movieId", "genres", NULL};
  const char *names[MAX_GENRES];
  csv *file = csv_open(path, columns);
  data->movies = allocate(csv_max_rows(file), sizeof(movie));
  while (csv_next(file)) {
    movie *entry = &data->movies[data->movie_count++];
    entry->id = read_id(file, ID);
    entry->line = csv_line(file);
    int64_t genre = data->genre_count;
    read_genres(file, GENRES, data, names, entry);
    for (; genre < data->genre_count; genre++) warn_if_unusual(file, path, names[genre]);
  }
  csv_close(file);

  qsort(data->movies, (size_t)data->movie_count, sizeof(movie), compare_movies);
  for (int64_t i = 1; i < data->movie_count; i++) {
    const movie *a = &data->movies[i - 1], *b = a + 1;
    if (a->id == b->id)
      fail("%s:%" PRId64 ": movie %" PRId64 " is also on line %" PRId64 "; keep one of the two",
           path, b->line, b->id, a->line);
  }
}

static void read_ratings(const char *path, dataset *data) {
  enum { USER, MOVIE, STARS };
  static const char *const columns[] = {"userId", "movieId", "rating", NULL};
  csv *file = csv_open(path, columns);
  data->ratings = allocate(csv_max_rows(file), sizeof(rating));
  while (csv_next(file)) {
    rating *entry = &data->ratings[data->rating_count++];
    entry->user_id = read_id(file, USER);
    entry->line = csv_line(file);
    movie key = {.id = read_id(file, MOVIE)};
    const movie *found =
        bsearch(&key, data->movies, (size_t)data->movie_count, sizeof key, compare_movies);
    if (!found) csv_reject(file, MOVIE, "add that movie to movies.csv, or remove this rating");
    entry->movie = found - data->movies;
    entry->stars = read_stars(file, STARS);
  }
  csv_close(file);

  qsort(data->ratings, (size_t)data->rating_count, sizeof(rating), compare_ratings);
  for (int64_t i = 1; i < data->rating_count; i++) {
    rating *a = &data->ratings[i - 1], *b = a + 1;
    /* A repeat could land on both sides of the split, and flatter the result. */
    if (compare_ratings(a, b) == 0)
      fail("%s:%" PRId64 ": user %" PRId64 " also rates movie %" PRId64 " on line %" PRId64
           "; keep one of the two",
           path, b->line, b->user_id, data->movies[b->movie].id, a->line);
    b->user = a->user + (a->user_id != b->user_id);
  }
  if (data->rating_count) data->user_count = data->ratings[data->rating_count - 1].user + 1;
}

dataset dataset_read(const char *folder) {
  dataset data = {0};
  size_t size = strlen(folder) + sizeof "/ratings.csv";
  char *path = allocate((int64_t)size, 1);
  snprintf(path, size, "%s/movies.csv", folder);
  read_movies(path, &data);
  snprintf(path, size, "%s/ratings.csv", folder);
  read_ratings(path, &data);
  free(path);
  return data;
}

void dataset_free(dataset *data) {
  free(data->movies);
  free(data->ratings);
}
