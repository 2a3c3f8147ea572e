/* Manages the folder that the model's files go in. */
#ifndef MOVIELENS_FILES_H
#define MOVIELENS_FILES_H

/* Makes the folder if it is missing. With NULL it makes one that is removed at exit. */
void files_start(const char *folder);

/* Returns the path of NAME.safetensors there, which lasts until exit. */
const char *file_named(const char *name);

#endif
