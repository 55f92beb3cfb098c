/* Reads the command line into a session, and prints the help and the version. */
#include "common/common.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The bits of the mask that says which subcommands take an option. */
enum {
    FOR_LIST = 1 << LIST,
    FOR_RUN = 1 << RUN,
    FOR_EXPLAIN = 1 << EXPLAIN,
    FOR_CHECK = 1 << CHECK,
    FOR_BENCH = 1 << BENCH,
    FOR_TUNE = 1 << TUNE,
    FOR_ALL = (1 << NO_SUBCOMMAND) - 1
};

/* The rows are in the order of enum subcommand. */
static const struct command {
    const char *name, *operands, *summary, *example;
    unsigned bit;
} commands[] = {
    {"list", "", "show plugins, devices, ops and flags", "list --config site.yaml", FOR_LIST},
    {"run", "OP IN.npy... NAME=VALUE... -o OUT.npy...", "run an op on files",
     "run OP a.npy 0.5 -o result.npy", FOR_RUN},
    {"explain", "CASE", "show who runs a call, and why", "explain OP 'f16[8192,8192]@1,0' 0.5",
     FOR_EXPLAIN},
    {"check", "[OP... | CASE | 'CASE'...]", "test every implementation against the reference",
     "check --device cpu", FOR_CHECK},
    {"bench", "[OP... | CASE | 'CASE'...]", "time every candidate beside the device's ceiling",
     "bench OP 'f32[2^25]' 'f32[2^25]'", FOR_BENCH},
    {"tune", "[OP... | CASE | 'CASE'...] -o FILE",
     "measure candidates and flags' values, and write a profile",
     "tune --cases recorded.txt -o profile.yaml", FOR_TUNE},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static const struct option {
    const char *name, *letter, *value; /* `letter` and `value` may be empty */
    unsigned commands;
    const char *help;
} options[] = {
    {"--config", "", "FILE", FOR_ALL, "the config; without it $OPDOCK_CONFIG, or none"},
    {"--device", "", "NAME", FOR_ALL,
     "cpu, cuda:1, ...; without it the config's default (check: all)"},
    {"--impl", "", "NAME", FOR_ALL, "only this PLUGIN/NAME or PLUGIN, or \"reference\""},
    {"--flag", "", "NAME=VALUE", FOR_ALL, "override a plugin's flag; may be repeated"},
    {"--output", "-o", "FILE", FOR_RUN | FOR_TUNE, "where to write; run takes one for each output"},
    {"--plugin", "", "NAME", FOR_CHECK, "check that plugin alone, and by every rule"},
    {"--cases", "", "FILE", FOR_CHECK | FOR_BENCH | FOR_TUNE,
     "take the cases that a config's \"record\" wrote, or one on each line"},
    {"--classes", "", "DTYPES", FOR_BENCH | FOR_TUNE,
     "take a typical case of each class: f32,bf16 or all (tune: f32)"},
    {"--seed", "", "N", FOR_CHECK | FOR_BENCH | FOR_TUNE,
     "the seed of the inputs that are made up"},
    {"--ranks", "", "N", FOR_ALL & ~(FOR_LIST | FOR_RUN),
     "how many ranks to start for a collective (2)"},
    {"--timeout", "", "SECONDS", FOR_ALL & ~(FOR_LIST | FOR_RUN),
     "how long one of them waits for another (60)"},
    {"--list", "", "", FOR_CHECK | FOR_BENCH | FOR_TUNE, "print one device's cases, and stop"},
    {"--quick", "", "", FOR_BENCH | FOR_TUNE, "time with shorter samples, and no ceiling"},
    {"--svg", "", "FILE", FOR_EXPLAIN, "also draw the plan"},
    {"--strict", "", "", FOR_LIST, "exit with 1 on a warning, failed plugin or inactive setting"},
    {"--json", "", "", FOR_ALL, "print JSON"},
    {"--help", "-h", "", FOR_ALL, "print this, or after a command its own options"},
    {"--version", "", "", FOR_ALL, "print the release and the ABI's version"},
};
enum { OPTION_COUNT = sizeof options / sizeof *options };

static void print_help(FILE *to, const struct command *command) {
    if (command) {
        fprintf(to, "Usage: opdock %s [OPTION...] %s\n\n%c%s. For example:\n  opdock %s\n",
                command->name, command->operands, toupper(command->summary[0]),
                command->summary + 1, command->example);
    } else {
        fprintf(to, "Usage: opdock COMMAND [OPTION...] ...\n\nCommands:\n");
        for (size_t i = 0; i < COMMAND_COUNT; i++)
            fprintf(to, "  %-8s %s\n", commands[i].name, commands[i].summary);
    }
    fputs("\nOptions:\n", to);
    for (const struct option *at = options; at < options + OPTION_COUNT; at++) {
        char *usage =
            format_string("%s%s%s %s", at->letter, *at->letter ? ", " : "", at->name, at->value);
        if (!command || at->commands & command->bit)
            fprintf(to, "  %-18s %s\n", usage, at->help);
        free(usage);
    }
    fputs(
        "\nA CASE is an op and its arguments. A tensor is written f32[8,16], then optionally @1,0\n"
        "(its axes, outermost first) or :16,-1 (its strides), then +3 (its offset in elements).\n"
        "Exit status: 0 done, 1 the work failed, 2 bad usage or config.\n",
        to);
}

struct command_line {
    const struct command *command;
    opdock_text flags;
    const char *given_as[OPTION_COUNT]; /* each option's long or short name; NULL if not given */
    bool help, version;
};

static enum exit_status read_option_value(struct session *session, struct command_line *line,
                                          const char *option, const char *value) {
    char *end = NULL;
    if (strcmp(option, "--config") == 0) {
        session->config = value;
    } else if (strcmp(option, "--device") == 0) {
        session->device_name = value;
        session->device_has_index = strchr(value, ':');
    } else if (strcmp(option, "--impl") == 0) {
        session->impl = value;
    } else if (strcmp(option, "--plugin") == 0) {
        session->plugin = value;
    } else if (strcmp(option, "--cases") == 0) {
        session->cases = value;
    } else if (strcmp(option, "--classes") == 0) {
        session->classes = value;
    } else if (strcmp(option, "--flag") == 0) {
        opdock_text_add(&line->flags, "%s,", value);
    } else if (strcmp(option, "--seed") == 0) {
        session->seed = strtoull(value, &end, 10);
        if (*end)
            return print_error(EXIT_USAGE, "--seed must be an integer, not \"%s\"", value);
    } else if (strcmp(option, "--ranks") == 0) {
        const long ranks = strtol(value, &end, 10);
        if (*end || ranks < 1 || ranks > MAX_RANKS)
            return print_error(EXIT_USAGE, "--ranks must be from 1 to %d, not \"%s\"", MAX_RANKS,
                               value);
        session->ranks = (int32_t)ranks;
        session->ranks_given = true;
    } else if (strcmp(option, "--timeout") == 0) {
        session->timeout = strtod(value, &end);
        if (*end || !(session->timeout > 0 && session->timeout <= 1e9))
            return print_error(EXIT_USAGE, "--timeout must be seconds above 0, not \"%s\"", value);
    } else {
        string_list_add(&session->outputs, value);
    }
    return EXIT_DONE;
}

static bool prefix_equals(const char *arg, size_t length, const char *name) {
    return strlen(name) == length && strncmp(arg, name, length) == 0;
}

static enum exit_status read_option(struct session *session, struct command_line *line,
                                    char ***rest) {
    const char *arg = **rest;
    const size_t length = strcspn(arg, "=");
    const struct option *option = options;
    while (!prefix_equals(arg, length, option->name) && !prefix_equals(arg, length, option->letter))
        if (++option == options + OPTION_COUNT)
            return print_error(EXIT_USAGE, "unknown option \"%s\"; see opdock --help", arg);
    const char *given_as = arg[1] == '-' ? option->name : option->letter;
    line->given_as[option - options] = given_as;
    if (*option->value) {
        const char *value = arg[length] ? arg + length + 1 : *++*rest;
        if (!value || !*value)
            return print_error(EXIT_USAGE, "%s needs a value", given_as);
        return read_option_value(session, line, option->name, value);
    }
    if (arg[length])
        return print_error(EXIT_USAGE, "%s takes no value", given_as);
    session->json |= strcmp(option->name, "--json") == 0;
    session->list_only |= strcmp(option->name, "--list") == 0;
    session->quick |= strcmp(option->name, "--quick") == 0;
    session->strict |= strcmp(option->name, "--strict") == 0;
    line->help |= strcmp(option->name, "--help") == 0;
    line->version |= strcmp(option->name, "--version") == 0;
    return EXIT_DONE;
}

/* Negative numbers such as "-3" and "-inf" are operands. */
static bool is_option(const char *arg) {
    char *end = NULL;
    (void)strtod(arg, &end);
    return arg[0] == '-' && arg[1] && *end;
}

static enum exit_status read_args(struct session *session, struct command_line *line, char **rest) {
    bool options_ended = false;
    for (; *rest; rest++) {
        if (!options_ended && strcmp(*rest, "--") == 0) {
            options_ended = true;
        } else if (!options_ended && is_option(*rest)) {
            if (read_option(session, line, &rest) != EXIT_DONE)
                return EXIT_USAGE;
        } else if (line->command) {
            string_list_add(&session->operands, *rest);
        } else if (strcmp(*rest, "help") == 0) {
            line->help = true;
        } else {
            for (size_t i = 0; i < COMMAND_COUNT; i++)
                if (strcmp(*rest, commands[i].name) == 0)
                    line->command = &commands[i];
            if (!line->command)
                return print_error(EXIT_USAGE, "unknown command \"%s\"; see opdock --help", *rest);
        }
    }
    return EXIT_DONE;
}

enum exit_status command_line_read(char **args, struct session *session,
                                   enum subcommand *subcommand) {
    struct command_line line = {0};
    const enum exit_status status = read_args(session, &line, args);
    session->flags = must(opdock_text_take(&line.flags));
    *subcommand = NO_SUBCOMMAND;
    if (status != EXIT_DONE)
        return status;
    if (line.version) {
        printf("opdock %s (ABI %d.%d)\n", opdock_version(), OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR);
        return EXIT_DONE;
    }
    if (line.help || !line.command) {
        print_help(line.help ? stdout : stderr, line.command);
        return line.help ? EXIT_DONE : EXIT_USAGE;
    }
    for (size_t i = 0; i < OPTION_COUNT; i++)
        if (line.given_as[i] && !(options[i].commands & line.command->bit))
            return print_error(EXIT_USAGE, "%s takes no %s", line.command->name, line.given_as[i]);
    *subcommand = (enum subcommand)(line.command - commands);
    return EXIT_DONE;
}
