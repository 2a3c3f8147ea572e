/* This header declares the subcommands. Each takes the arguments after its name, and returns only
 * if it succeeded. */
#ifndef CLI_SUBCOMMANDS_H
#define CLI_SUBCOMMANDS_H

/* Shows the back ends and GPUs, or picks the least busy GPUs. */
void run_info(int count, char **arguments);

/* Checks a device against the CPU. */
void run_self_test(int count, char **arguments);

/* Shows the tables and settings in a checkpoint. */
void run_inspect(int count, char **arguments);

/* Converts a checkpoint's tables for serving. */
void run_quantize(int count, char **arguments);

#endif
