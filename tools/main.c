/* Reads the command line, opens the context and hands over to a subcommand. */
#include "audit.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every command takes the options of `common`, and those of its own. */
static const char common[] = " --config --device --impl --flag --json --help -h --version ";
static const char with_value[] = " --config --device --impl --flag --seed --ranks --timeout "
                                 "--plugin --cases --classes --svg -o --output ";

static const struct command {
    const char *name, *operands, *summary, *example;
    subcommand *run;
    const char *options;
} commands[] = {
    {"list", "", "show plugins, devices, ops and flags", "list --config site.yaml", list_main, ""},
    {"run", "OP IN.npy... NAME=VALUE... -o OUT.npy...", "run an op on files",
     "run OP a.npy 0.5 -o result.npy", run_main, " -o --output "},
    {"explain", "CASE", "show who runs a call, and why", "explain OP 'f16[8192,8192]@1,0' 0.5",
     explain_main, " --ranks --timeout --svg "},
    {"check", "[OP... | CASE | 'CASE'...]", "test every implementation against the reference",
     "check --device cpu", check_main, " --seed --ranks --timeout --cases --plugin "},
    {"bench", "[OP... | CASE | 'CASE'...]", "time every candidate beside the device's ceiling",
     "bench OP 'f32[2^25]' 'f32[2^25]'", bench_main,
     " --seed --ranks --timeout --cases --classes --list --quick "},
    {"tune", "[OP... | CASE | 'CASE'...] -o FILE",
     "measure candidates and flags' values, and write a profile",
     "tune --cases recorded.txt -o profile.yaml", tune_main,
     " --seed --ranks --timeout --cases --classes --list --quick -o --output "},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static const char options_help[] =
    "\nOptions:\n"
    "  --config FILE      the config; without it $OPDOCK_CONFIG, or none\n"
    "  --device NAME      cpu, cuda:1, ...; without it the config's default (check: all)\n"
    "  --impl NAME        only this PLUGIN/NAME or PLUGIN, or \"reference\"\n"
    "  --flag NAME=VALUE  override a plugin's flag; may be repeated\n"
    "  --plugin NAME      check that plugin alone, and by every rule\n"
    "  --cases FILE       take the cases that a config's \"record\" wrote, or one on each line\n"
    "  --classes DTYPES   take a typical case of each class: f32,bf16 or all (tune: f32)\n"
    "  --seed N           the seed of the inputs that are made up\n"
    "  --ranks N          how many ranks to start for a collective (2)\n"
    "  --timeout SECONDS  how long one of them waits for another (60)\n"
    "  --list             print the cases that bench or tune would time, and stop\n"
    "  --quick            time with shorter samples, and no ceiling\n"
    "  --svg FILE         explain also draws the plan\n"
    "  --json             print JSON\n"
    "  --help, --version\n"
    "\nA CASE is an op and its arguments. A tensor is written f32[8,16], then optionally @1,0\n"
    "(its axes, outermost first) or :16,-1 (its strides), then +3 (its offset in elements).\n"
    "Exit status: 0 done, 1 the work failed, 2 bad usage or config.\n";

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
    fputs(options_help, to);
}

struct command_line {
    const struct command *command;
    opdock_text flags;
    struct words options;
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
    } else if (strcmp(option, "--svg") == 0) {
        session->svg = value;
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

static bool is_among(const char *options, const char *option) {
    char *spaced = formatted(" %s ", option);
    const bool found = !strchr(option, ' ') && strstr(options, spaced);
    free(spaced);
    return found;
}

static enum exit_status take_option(struct session *session, struct command_line *line,
                                    char ***rest) {
    const char *word = **rest;
    const size_t length = strcspn(word, "=");
    char *option = strndup(word, length);
    words_take(&line->options, option);
    if (is_among(with_value, option)) {
        const char *value = word[length] ? word + length + 1 : *++*rest;
        if (!value || !*value)
            return complain(EXIT_USAGE, "%s needs a value", option);
        return take_value(session, line, option, value);
    }
    if (strcmp(word, "--json") == 0)
        session->json = true;
    else if (strcmp(word, "--list") == 0)
        session->list_only = true;
    else if (strcmp(word, "--quick") == 0)
        session->quick = true;
    else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        line->help = true;
    else if (strcmp(word, "--version") == 0)
        line->version = true;
    else
        return complain(EXIT_USAGE, "unknown option \"%s\"; see opdock --help", word);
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
    for (size_t i = 0; i < line->options.count; i++) {
        const char *option = line->options.items[i];
        if (!is_among(common, option) && !is_among(line->command->options, option))
            return complain(EXIT_USAGE, "%s takes no %s", line->command->name, option);
    }
    if (session->ranks > 2) /* streams that shared a queue would wait for each other */
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    if (session->plugin && audit_prepare(session) != EXIT_DONE)
        return EXIT_USAGE;
    enum exit_status status = report_usage(opdock_open(session->config, &session->context));
    if (status == EXIT_DONE)
        status = report(
            opdock_scope_create(session->context, session->flags, session->impl, &session->scope));
    return status == EXIT_DONE ? line->command->run(session) : status;
}

int main(int argc, char **argv) {
    struct session session = {.ranks = 2};
    struct command_line line = {0};
    signal(SIGXFSZ, SIG_IGN); /* a write past the limit then fails, and is cleaned up */
    enum exit_status status = read_line(&session, &line, argv + (argc > 0));
    session.flags = must(opdock_text_take(&line.flags));
    if (status == EXIT_DONE)
        status = dispatch(&session, &line);
    opdock_scope_destroy(session.scope);
    opdock_close(session.context);
    audit_doing(NULL);
    json_free(session.listing);
    words_free(&line.options);
    words_free(&session.operands);
    words_free(&session.outputs);
    free(session.flags);
    if (fflush(stdout) != 0 || ferror(stdout))
        status = complain(EXIT_FAILED, "cannot write the output: %s", strerror(errno));
    return (int)status;
}
