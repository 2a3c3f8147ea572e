/* Reads and checks MovieLens's movies.csv and ratings.csv. */
#include "dataset.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "columns.h"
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

/* Reads an id. A data frame may write 7 as 7.0. But 7.000 may mean 7000, so that is refused. */
static int64_t read_id(const column_row *row, int column) {
  const char *text = row->fields[column];
  size_t digits = strspn(text, DIGITS);
  if (digits < 1 || digits > 18 || (text[digits] && strcmp(text + digits, ".0") != 0))
    column_reject(row, column, "write an id as a whole number of up to 18 digits, such as 1234");
  return strtoll(text, NULL, 10);
}

static float read_stars(const column_row *row, int column) {
  char *end = NULL;
  float stars = strtof(row->fields[column], &end);
  if (*end || !(stars >= 0.5f && stars <= 5))
    column_reject(row, column, "write a rating as a number from 0.5 to 5, such as 3.5");
  return stars;
}

/* Warns of a name that may be a usual one misspelled, which would split a genre in two. */
static void warn_if_unusual(const column_row *row, const char *name) {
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
          row->path, row->line, name);
}

/* Makes room for one more element. The array doubles whenever its count is a power of two. */
static void *grow(void *array, int64_t count, size_t size) {
  if (count & (count - 1)) return array;
  void *larger = realloc(array, (size_t)(count ? 2 * count : 1) * size);
  if (!larger) fail("out of memory after %" PRId64 " rows", count);
  return larger;
}

typedef struct movie_reader {
  dataset *data;
  char *genre_names[MAX_GENRES];
} movie_reader;

/* Splits a field such as "Comedy|Drama", and numbers the genres that are new. */
static void read_genres(const column_row *row, int column, movie_reader *reader, movie *entry) {
  dataset *data = reader->data;
  for (char *name = strtok(row->fields[column], "|"); name; name = strtok(NULL, "|")) {
    name += strspn(name, " ");
    for (size_t end = strlen(name); end > 0 && name[end - 1] == ' ';) name[--end] = '\0';
    if (!*name) continue;
    int32_t genre = 0;
    while (genre < data->genre_count && strcasecmp(reader->genre_names[genre], name) != 0) genre++;
    if (genre == MAX_GENRES || entry->genre_count == MAX_MOVIE_GENRES)
      column_reject(row, column, "keep to 32 genres for a movie and 1000 in all, with | between");
    if (genre == data->genre_count) {
      warn_if_unusual(row, name);
      reader->genre_names[data->genre_count] = strdup(name);
      if (!reader->genre_names[data->genre_count++]) fail("out of memory for a genre's name");
    }
    entry->genres[entry->genre_count++] = genre;
  }
}

static void add_movie(const column_row *row, void *argument) {
  enum { ID, GENRES };
  movie_reader *reader = argument;
  dataset *data = reader->data;
  movie entry = {.id = read_id(row, ID), .line = row->line};
  read_genres(row, GENRES, reader, &entry);
  data->movies = grow(data->movies, data->movie_count, sizeof entry);
  data->movies[data->movie_count++] = entry;
}

static void read_movies(const char *path, dataset *data) {
  movie_reader reader = {.data = data};
  columns_read(path, (const char *[]){"movieId", "genres", NULL}, add_movie, &reader);
  for (int64_t i = 0; i < data->genre_count; i++) free(reader.genre_names[i]);
  if (!data->movies) fail("%s has no movies; give the folder of a MovieLens release", path);

  qsort(data->movies, (size_t)data->movie_count, sizeof(movie), compare_movies);
  for (int64_t i = 1; i < data->movie_count; i++) {
    const movie *a = &data->movies[i - 1], *b = a + 1;
    if (a->id == b->id)
      fail("%s:%" PRId64 ": movie %" PRId64 " is also on line %" PRId64 "; keep one of the two",
           path, b->line, b->id, a->line);
  }
}

static void add_rating(const column_row *row, void *argument) {
  enum { USER, MOVIE, STARS };
  dataset *data = argument;
  rating entry = {.user_id = read_id(row, USER), .line = row->line};
  movie key = {.id = read_id(row, MOVIE)};
  const movie *found =
      bsearch(&key, data->movies, (size_t)data->movie_count, sizeof key, compare_movies);
  if (!found) column_reject(row, MOVIE, "add that movie to movies.csv, or remove this rating");
  entry.movie = found - data->movies;
  entry.stars = read_stars(row, STARS);
  data->ratings = grow(data->ratings, data->rating_count, sizeof entry);
  data->ratings[data->rating_count++] = entry;
}

static void read_ratings(const char *path, dataset *data) {
  columns_read(path, (const char *[]){"userId", "movieId", "rating", NULL}, add_rating, data);
  if (!data->ratings) return;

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
  data->user_count = data->ratings[data->rating_count - 1].user + 1;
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
