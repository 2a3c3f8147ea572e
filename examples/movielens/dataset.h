/* Holds a MovieLens folder in memory, with users, movies and genres numbered from 0 as rows are. */
#ifndef MOVIELENS_DATASET_H
#define MOVIELENS_DATASET_H

#include <stdint.h>

enum { MAX_MOVIE_GENRES = 32 };

typedef struct movie {
  int64_t id, line; /* Both are those in movies.csv. */
  int32_t genres[MAX_MOVIE_GENRES];
  int32_t genre_count;
} movie;

typedef struct rating {
  int64_t user_id, line; /* Both are those in ratings.csv. */
  int64_t user, movie;
  float stars;
} rating;

typedef struct dataset {
  movie *movies;   /* They are sorted by id. */
  rating *ratings; /* They are sorted by user, then movie. */
  int64_t movie_count, rating_count, user_count, genre_count;
} dataset;

/* Reads movies.csv and ratings.csv, or stops the program and says what is wrong with them. */
dataset dataset_read(const char *folder);
void dataset_free(dataset *data);

#endif
