/* Orders the candidates by speed, and tunes their flags.
 *
 * They start in the order of their priorities. An active candidate moves ahead of another only
 * by winning a comparison, and inactive ones keep their places. Then the leader, and any
 * candidate close to it, tries other values for its flags. */
#include "tune/candidates.h"

#include <stdlib.h>
#include <string.h>

static const double close_behind = 1.25; /* times the leader's time */

static bool is_faster(struct class_tuning *tuning, struct candidate *challenger,
                      struct candidate *incumbent) {
    bool wins = false;
    return !tuning->failed &&
           tuning_expect_ok(tuning, compare_timings(tuning->cases, &challenger->timings,
                                                    &incumbent->timings, &wins)) &&
           wins;
}

/* Returns the nearest active candidate before this one, or NULL. */
static struct candidate *previous_active(const struct class_tuning *tuning,
                                         struct candidate *candidate) {
    while (candidate > tuning->candidates)
        if ((--candidate)->active)
            return candidate;
    return NULL;
}

/* Returns the new place of the candidate that was behind. */
static struct candidate *swap_forward(struct class_tuning *tuning, struct candidate *behind,
                                      struct candidate *ahead) {
    const struct candidate displaced = *ahead;
    *ahead = *behind;
    *behind = displaced;
    tuning->changed = true;
    return ahead;
}

static void move_up(struct class_tuning *tuning, struct candidate *candidate) {
    for (struct candidate *ahead = NULL; (ahead = previous_active(tuning, candidate));) {
        if (!is_faster(tuning, candidate, ahead) || !check_full_size(tuning, candidate))
            return;
        candidate = swap_forward(tuning, candidate, ahead);
    }
}

double candidate_seconds(struct class_tuning *tuning, struct candidate *candidate) {
    double seconds = 0;
    if (candidate->active && !tuning->failed)
        tuning_expect_ok(tuning, median_seconds(&candidate->timings, &seconds));
    return seconds;
}

/* Returns whether the variant, which has other flags, accepts the same cases as the candidate. */
static bool prepare_variant(struct class_tuning *tuning, struct candidate *variant,
                            const struct candidate *candidate) {
    bool alike = true;
    candidate_prepare(tuning, variant);
    for (size_t i = 0; i < tuning->cases->count; i++)
        alike &= !variant->timings.timers[i].buffers == !candidate->timings.timers[i].buffers;
    return alike;
}

/* Gives the candidate a new value for one flag, if it is then faster and still right. */
static bool try_flag_setting(struct class_tuning *tuning, struct candidate *candidate,
                             const char *setting) {
    struct candidate variant = {.name = candidate->name, .priority = candidate->priority};
    for (size_t i = 0; i < candidate->flags.count; i++)
        if (strncmp(candidate->flags.items[i], setting, strcspn(setting, "=") + 1) != 0)
            string_list_add(&variant.flags, candidate->flags.items[i]);
    string_list_add(&variant.flags, setting);
    const bool better = prepare_variant(tuning, &variant, candidate) &&
                        is_faster(tuning, &variant, candidate) && check_full_size(tuning, &variant);
    if (variant.wrong)
        print_error(EXIT_DONE, "%s is not used for %s: %s", setting, variant.name, variant.wrong);
    candidate_free(better ? candidate : &variant);
    if (better)
        *candidate = variant;
    return better;
}

/* Tries each suggested value of each flag, and returns whether any was kept. It skips flags that
 * the config, the environment or --flag sets, since those override a profile. A value from an
 * earlier profile stays until another beats it. */
static bool tune_flags(struct class_tuning *tuning, struct candidate *candidate) {
    const opdock_case *parsed = tuning->buffers[0]->parsed;
    struct string_list settings = {0};
    struct json root = {0};
    bool improved = false;
    for (size_t i = 1; i < tuning->cases->count && !candidate->timings.timers[0].buffers; i++)
        parsed = candidate->timings.timers[i].buffers ? tuning->buffers[i]->parsed : parsed;
    tuning->failed |= session_explain(tuning->device, parsed, candidate->scope, &root) != EXIT_DONE;
    const struct json flags = json_get(root, "flags");
    for (size_t i = 0; i < json_count(flags); i++)
        if (strcmp(json_field(json_at(flags, i), "source"), "profile") == 0)
            string_list_take(&candidate->flags,
                             format_string("%s=%s", json_key_at(flags, i),
                                           json_field(json_at(flags, i), "value")));
    session_flag_settings(tuning->session, json_field(root, "op"), candidate->name, &settings);
    for (size_t i = 0; i < settings.count && !tuning->failed; i++) {
        const char *value = strchr(settings.items[i], '=') + 1;
        char *name = format_string("%.*s", (int)(value - 1 - settings.items[i]), settings.items[i]);
        const struct json flag = json_get(flags, name);
        if (strstr("default manifest profile", json_field(flag, "source")) &&
            strcmp(json_field(flag, "value"), value) != 0)
            improved |= try_flag_setting(tuning, candidate, settings.items[i]);
        free(name);
    }
    string_list_free(&settings);
    json_free(root);
    return improved;
}

/* Returns whether the rival, with its flags tuned, beats the leader. The same flags may help the
 * leader as much, in which case the leader takes them and keeps its place. */
static bool wins_with_flags(struct class_tuning *tuning, struct candidate *rival,
                            struct candidate *leader) {
    if (!tune_flags(tuning, rival) || !is_faster(tuning, rival, leader))
        return false;
    struct candidate variant = {.name = leader->name, .priority = leader->priority};
    for (size_t i = 0; i < rival->flags.count; i++)
        string_list_add(&variant.flags, rival->flags.items[i]);
    const bool stays = prepare_variant(tuning, &variant, leader) &&
                       !is_faster(tuning, rival, &variant) && check_full_size(tuning, &variant);
    candidate_free(stays ? leader : &variant);
    if (stays)
        *leader = variant;
    return !stays;
}

struct candidate *order_candidates(struct class_tuning *tuning) {
    struct candidate *const end = tuning->candidates + tuning->count;
    struct candidate *leader = NULL;
    for (struct candidate *at = tuning->candidates; at < end; at++)
        if (at->active)
            move_up(tuning, at);
    for (struct candidate *at = tuning->candidates; at < end && !tuning->failed; at++) {
        if (at->active && !leader) {
            leader = at;
            tune_flags(tuning, leader);
        } else if (at->active &&
                   candidate_seconds(tuning, at) <
                       close_behind * candidate_seconds(tuning, leader) &&
                   wins_with_flags(tuning, at, leader)) {
            for (struct candidate *moving = at; moving != leader;)
                moving = swap_forward(tuning, moving, previous_active(tuning, moving));
        }
    }
    return leader;
}
