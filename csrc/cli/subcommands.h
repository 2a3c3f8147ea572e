/* Each takes the arguments after its name, and returns only if it succeeded. */
#ifndef CLI_SUBCOMMANDS_H
#define CLI_SUBCOMMANDS_H

void run_info(int count, char **arguments);
void run_self_test(int count, char **arguments);
void run_inspect(int count, char **arguments);
void run_quantize(int count, char **arguments);

#endif
