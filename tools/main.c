/* Reads the command line, opens the context and hands over to a subcommand. */
#include "check/rules.h"
#include "common/files.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LIST = 1, RUN = 2, EXPLAIN = 4, CHECK = 8, BENCH = 16, TUNE = 32, ALL = 63 };

static const struct command {
    const char *name, *operands, *summary, *example;
    subcommand *run;
    unsigned bit;
} commands[] = {
    {"list", "", "show plugins, devices, ops and flags", "list --config site.yaml", list_main,
     LIST},
    {"run", "OP IN.npy... NAME=VALUE... -o OUT.npy...", "run an op on files",
     "run OP a.npy 0.5 -o result.npy", run_main, RUN},
    {"explain", "CASE", "show who runs a call, and why", "explain OP 'f16[8192,8192]@1,0' 0.5",
     explain_main, EXPLAIN},
    {"check", "[OP... | CASE | 'CASE'...]", "test every implementation against the reference",
     "check --device cpu", check_main, CHECK},
    {"bench", "[OP... | CASE | 'CASE'...]", "time every candidate beside the device's ceiling",
     "bench OP 'f32[2^25]' 'f32[2^25]'", bench_main, BENCH},
    {"tune", "[OP... | CASE | 'CASE'...] -o FILE",
     "measure candidates and flags' values, and write a profile",
     "tune --cases recorded.txt -o profile.yaml", tune_main, TUNE},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static const struct option {
    const char *name, *letter, *value; /* the last two may be empty */
    unsigned commands;
    const char *help;
} options[] = {
    {"--config", "", "FILE", ALL, "the config; without it $OPDOCK_CONFIG, or none"},
    {"--device", "", "NAME", ALL, "cpu, cuda:1, ...; without it the config's default (check: all)"},
    {"--impl", "", "NAME", ALL, "only this PLUGIN/NAME or PLUGIN, or \"reference\""},
    {"--flag", "", "NAME=VALUE", ALL, "override a plugin's flag; may be repeated"},
    {"--output", "-o", "FILE", RUN | TUNE, "where to write; run takes one for each output"},
    {"--plugin", "", "NAME", CHECK, "check that plugin alone, and by every rule"},
    {"--cases", "", "FILE", CHECK | BENCH | TUNE,
     "take the cases that a config's \"record\" wrote, or one on each line"},
    {"--classes", "", "DTYPES", BENCH | TUNE,
     "take a typical case of each class: f32,bf16 or all (tune: f32)"},
    {"--seed", "", "N", CHECK | BENCH | TUNE, "the seed of the inputs that are made up"},
    {"--ranks", "", "N", ALL & ~(LIST | RUN), "how many ranks to start for a collective (2)"},
    {"--timeout", "", "SECONDS", ALL & ~(LIST | RUN),
     "how long one of them waits for another (60)"},
    {"--list", "", "", CHECK | BENCH | TUNE, "print one device's cases, and stop"},
    {"--quick", "", "", BENCH | TUNE, "time with shorter samples, and no ceiling"},
    {"--svg", "", "FILE", EXPLAIN, "also draw the plan"},
    {"--json", "", "", ALL, "print JSON"},
    {"--help", "-h", "", ALL, "print this, or after a command its own options"},
    {"--version", "", "", ALL, "print the release and the ABI's version"},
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
        char *spelled =
            formatted("%s%s%s %s", at->letter, *at->letter ? ", " : "", at->name, at->value);
        if (!command || at->commands & command->bit)
            fprintf(to, "  %-18s %s\n", spelled, at->help);
        free(spelled);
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
    const char *typed[OPTION_COUNT]; /* NULL for an option that was not given */
    bool help, version;
};

static enum exit_status take_value(struct session *session, struct command_line *line,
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
            return complain(EXIT_USAGE, "--seed must be an integer, not \"%s\"", value);
    } else if (strcmp(option, "--ranks") == 0) {
        const long ranks = strtol(value, &end, 10);
        if (*end || ranks < 1 || ranks > MOST_RANKS)
            return complain(EXIT_USAGE, "--ranks must be from 1 to %d, not \"%s\"", MOST_RANKS,
                            value);
        session->ranks = (int32_t)ranks;
        session->ranks_given = true;
    } else if (strcmp(option, "--timeout") == 0) {
        session->timeout = strtod(value, &end);
        if (*end || !(session->timeout > 0 && session->timeout <= 1e9))
            return complain(EXIT_USAGE, "--timeout must be seconds above 0, not \"%s\"", value);
    } else {
        words_add(&session->outputs, value);
    }
    return EXIT_DONE;
}

static bool starts_as(const char *word, size_t length, const char *name) {
    return strlen(name) == length && strncmp(word, name, length) == 0;
}

static enum exit_status take_option(struct session *session, struct command_line *line,
                                    char ***rest) {
    const char *word = **rest;
    const size_t length = strcspn(word, "=");
    const struct option *option = options;
    while (!starts_as(word, length, option->name) && !starts_as(word, length, option->letter))
        if (++option == options + OPTION_COUNT)
            return complain(EXIT_USAGE, "unknown option \"%s\"; see opdock --help", word);
    const char *typed = word[1] == '-' ? option->name : option->letter;
    line->typed[option - options] = typed;
    if (*option->value) {
        const char *value = word[length] ? word + length + 1 : *++*rest;
        if (!value || !*value)
            return complain(EXIT_USAGE, "%s needs a value", typed);
        return take_value(session, line, option->name, value);
    }
    if (word[length])
        return complain(EXIT_USAGE, "%s takes no value", typed);
    session->json |= strcmp(option->name, "--json") == 0;
    session->list_only |= strcmp(option->name, "--list") == 0;
    session->quick |= strcmp(option->name, "--quick") == 0;
    line->help |= strcmp(option->name, "--help") == 0;
    line->version |= strcmp(option->name, "--version") == 0;
    return EXIT_DONE;
}

/* "-3" and "-inf" are operands. */
static bool is_option(const char *word) {
    char *end = NULL;
    (void)strtod(word, &end);
    return word[0] == '-' && word[1] && *end;
}

static enum exit_status read_line(struct session *session, struct command_line *line, char **rest) {
    bool options_ended = false;
    for (; *rest; rest++) {
        if (!options_ended && strcmp(*rest, "--") == 0) {
            options_ended = true;
        } else if (!options_ended && is_option(*rest)) {
            if (take_option(session, line, &rest) != EXIT_DONE)
                return EXIT_USAGE;
        } else if (line->command) {
            words_add(&session->operands, *rest);
        } else if (strcmp(*rest, "help") == 0) {
            line->help = true;
        } else {
            for (size_t i = 0; i < COMMAND_COUNT; i++)
                if (strcmp(*rest, commands[i].name) == 0)
                    line->command = &commands[i];
            if (!line->command)
                return complain(EXIT_USAGE, "unknown command \"%s\"; see opdock --help", *rest);
        }
    }
    return EXIT_DONE;
}

static enum exit_status dispatch(struct session *session, const struct command_line *line) {
    if (line->version) {
        printf("opdock %s (ABI %d.%d)\n", opdock_version(), OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR);
        return EXIT_DONE;
    }
    if (line->help || !line->command) {
        print_help(line->help ? stdout : stderr, line->command);
        return line->help ? EXIT_DONE : EXIT_USAGE;
    }
    for (size_t i = 0; i < OPTION_COUNT; i++)
        if (line->typed[i] && !(options[i].commands & line->command->bit))
            return complain(EXIT_USAGE, "%s takes no %s", line->command->name, line->typed[i]);
    if (session->ranks > 2) /* streams that shared a queue would wait for each other */
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    if (session->plugin && audit_prepare(session) != EXIT_DONE)
        return EXIT_USAGE;
    enum exit_status status = session->list_only ? EXIT_DONE : destinations_open(session);
    if (status == EXIT_DONE)
        status = report_usage(opdock_open(session->config, &session->context));
    if (status == EXIT_DONE)
        status = report(
            opdock_scope_create(session->context, session->flags, session->impl, &session->scope));
    return status == EXIT_DONE ? line->command->run(session) : status;
}

/* A file that took the number of a closed standard descriptor would get what the command prints. */
static void occupy_standard_descriptors(void) {
    for (int standard = 0; standard <= STDERR_FILENO; standard++)
        if (fcntl(standard, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            return;
}

int main(int argc, char **argv) {
    struct session session = {.ranks = 2};
    struct command_line line = {0};
    occupy_standard_descriptors();
    signal(SIGXFSZ, SIG_IGN); /* a write past the limit then fails, and is cleaned up */
    enum exit_status status = read_line(&session, &line, argv + (argc > 0));
    session.flags = must(opdock_text_take(&line.flags));
    if (status == EXIT_DONE)
        status = dispatch(&session, &line);
    opdock_scope_destroy(session.scope);
    opdock_close(session.context);
    audit_doing(NULL);
    json_free(session.listing);
    destinations_close(&session);
    words_free(&session.operands);
    words_free(&session.outputs);
    free(session.flags);
    if (fflush(stdout) != 0 || ferror(stdout))
        status = complain(EXIT_FAILED, "cannot write the output: %s", strerror(errno));
    return (int)status;
}
