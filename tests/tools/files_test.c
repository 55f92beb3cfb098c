/* -o and --svg lose no data, whatever the path names and however the command ends. */
#include "support/support.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SORT "opdock run sort in.npy "
#define TOPK "opdock run topk in.npy k=2 "
#define TUNE "opdock tune --quick --impl cpu/portable 'copy u8[64]' "
#define DRAW "opdock explain toy.probe 'f32[4]' "

enum { ELEMENTS = 200000 }; /* more than a pipe holds */

/* The exit status of a bash script that stops at its first failure. */
static int shell(const char *script) {
    write_file(".script", format("set -eo pipefail\nPATH='%s':$PATH\n%s\n", built("bin"), script));
    return WEXITSTATUS(system("bash .script >.out 2>.err"));
}

static void assert_script(const char *script) {
    const int status = shell(script);
    glob_t litter;
    ck_assert_msg(status == 0, "%s: status %d: %.900s", script, status, read_file(".err", NULL));
    ck_assert_int_eq(glob(".opdock-*", 0, NULL, &litter), GLOB_NOMATCH);
}

/* Leaves in.npy, its sorted form in right.npy, and `old` with a copy in `precious`. */
static void prepare(void) {
    char *bytes = keep(calloc(128 + ELEMENTS, 1));
    sprintf(bytes, "\x93NUMPY\1%c\x76%c%-117s\n", 0, 0,
            format("{'descr': '|u1', 'fortran_order': False, 'shape': (%d,), }", ELEMENTS));
    for (int i = 0; i < ELEMENTS; i++)
        bytes[128 + i] = (char)(i * 37);
    write_bytes("in.npy", bytes, 128 + ELEMENTS);
    write_file("old", "precious\n");
    write_file("precious", "precious\n");
    add_toy("");
    assert_script(SORT "-o right.npy");
}

static const char *const writes[] = {
    /* Descriptors keep what they hold, and their place. */
    SORT "-o /dev/stdout >>old; cat precious right.npy | cmp - old",
    SORT "-o /dev/stderr 2>>old; cat precious right.npy | cmp - old",
    SORT "-o /dev/fd/7 7>>old; cat precious right.npy | cmp - old",
    SORT "-o /proc/thread-self/fd/7 7>>old; cat precious right.npy | cmp - old",
    SORT "-o old >>old; cat precious right.npy | cmp - old",
    "ln -s /dev/stdout link; " SORT "-o link >>old; cat precious right.npy | cmp - old",
    "exec 7>>old; " SORT "-o /proc/$$/fd/7 7>&-; cat precious right.npy | cmp - old",
    "{ cat old; " SORT "-o /dev/stdout; cat old; } >all; cat old right.npy old | cmp - all",
    "exec 7>gone 8<gone; rm gone; " SORT "-o /dev/stdout >&7; cmp right.npy - <&8",
    DRAW "--svg /dev/stdout >>old; [[ $(<old) == $'precious\\n<svg>4</svg>' ]]",
    TUNE "-o /dev/stdout >>old; [[ $(head -2 old) == $'precious\\n# Written'* ]]",
    /* A report stays out of the data. */
    SORT "--json -o /dev/stdout 2>report | cmp - right.npy; grep -q outputs report",
    SORT "--json -o /dev/stdout 2>&1 | cmp - right.npy",
    SORT "--json -o /dev/fd/7 7>&1 | cmp - right.npy",
    SORT "--json -o /dev/null >report; grep -q outputs report",
    "[[ $(" DRAW "--svg /dev/stdout) == '<svg>4</svg>' ]]",
    TUNE "-o /dev/stdout | cat >p.yaml; grep -q '1 tuned' .err; echo 'profile: p.yaml' >c.yaml\n"
         "opdock list --config c.yaml | grep ': applied'",
    "echo 'record: calls' >c.yaml; " SORT "--json --config c.yaml -o new >&- || true\n"
    "cmp new right.npy; [[ $(<calls) != *outputs* ]]",
    /* The profile is saved although nobody reads the report. */
    "mkfifo pipe; exec 7<>pipe 8>pipe 7<&-; " TUNE "'copy f32[64]' -o p.yaml --impl cpu "
    "'lt f32[2^50] 1' >&8 || true; grep -q 'copy f32' p.yaml",
    /* FIFOs and devices stay what they are. */
    "mkfifo a b; timeout 60 cat a b >both & " TOPK
    "-o a -o b; wait; [[ -p a && $(wc -c <both) == 274 ]]",
    TOPK "-o /dev/null -o /dev/null; [[ -c /dev/null ]]",
    /* So do links. */
    "mkdir d; ln -s ../far d/near; ln -s d/near link; " SORT "-o link\n"
    "[[ -L link && -L d/near ]]; cmp far right.npy",
    "mkdir d; ln -s d/p.yaml link; " TUNE "-o link; [[ -L link ]]; grep -q routes d/p.yaml",
    "ln old twin; " SORT "-o old; [[ old -ef twin ]]; cmp twin right.npy",
    "ln right.npy twin; " DRAW "--svg twin; [[ $(<right.npy) == '<svg>4</svg>' ]]",
    /* Modes. */
    "chmod 1604 old; " SORT "-o old; [[ $(stat -c %a old) == 1604 ]]; cmp old right.npy",
    "umask 027; " SORT "-o new; [[ $(stat -c %a new) == 640 ]]",
};

START_TEST(data_arrives_and_nothing_else_changes) {
    prepare();
    assert_script(writes[_i]);
}

static const struct {
    const char *script;
    int status;
    const char *message;
} refusals[] = {
    {TOPK "-o new -o ./new", 2, "two outputs go to one file: new and ./new"},
    {TOPK "-o old -o \"$PWD/plugins/../old\"", 2, "one file"},
    {"ln -s new link; " TOPK "-o new -o link", 2, "one file"},
    {"ln -s . here; " TOPK "-o here/new -o new", 2, "one file"},
    {"ln old twin; " TOPK "-o old -o twin", 2, "one file"},
    {TOPK "-o old -o /dev/fd/7 7<>old", 2, "one file"},
    {TOPK "-o /dev/stdout -o /dev/fd/1 | cat", 2, "one file"},
    {DRAW "--svg old --svg new", 2, "one --svg"},
    {"chmod 444 old; " SORT "-o old", 1, "old: the file is read-only"},
    {"chmod 444 old; " DRAW "--svg old", 1, "read-only"},
    {SORT "-o /dev/stdin <old", 1, "not open for writing"},
    {"echo 'record: old' >c.yaml; " SORT "--config c.yaml -o /dev/fd/3 3>&-", 1, "No such file"},
    {"ln -s loop loop; " SORT "-o loop", 1, "Too many levels"},
    {SORT "-o new/", 1, "No such file"},
    {TOPK "-o old -o /dev/full", 1, "/dev/full: No space left"},
    {"ln old twin; ulimit -f 1; " SORT "-o old", 1, "File too large"},
    {TUNE "-o p.yaml; " TUNE "-o /dev/stdout >>p.yaml", 2, "to merge, name that with -o"},
};

START_TEST(what_would_lose_data_is_refused) {
    prepare();
    ck_assert_int_eq(shell(refusals[_i].script), refusals[_i].status);
    assert_contains(read_file(".err", NULL), refusals[_i].message);
    assert_script("cmp old precious; [[ ! -e new ]]");
}

static const char *on_bad_disk(const char *settings) {
    return format("ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 LD_PRELOAD='%s' %s",
                  fake_library("bad_disk"), settings);
}

static const struct {
    const char *settings;
    bool linked;
    int status;
} mishaps[] = {
    {"DISK_FULL_AT=2", false, 1},
    {"DISK_FULL_AT=2 DISK_NAMES_ALL=1", false, 1},
    {"DISK_FULL_AT=1", true, 1},
    {"DISK_FULL_AT=2", true, 1},
    {"DISK_SIGNAL=15", false, 128 + SIGTERM},
    {"DISK_SIGNAL=15 DISK_NAMES_ALL=1", false, 128 + SIGTERM},
    {"DISK_SIGNAL=10 DISK_NAMES_ALL=1", true, 128 + SIGUSR1},
};

START_TEST(a_full_disk_or_a_signal_leaves_all_as_it_was) {
    prepare();
    ck_assert(!mishaps[_i].linked || link("old", "twin") == 0);
    ck_assert_int_eq(shell(format("%s " TOPK "-o old -o new", on_bad_disk(mishaps[_i].settings))),
                     mishaps[_i].status);
    assert_script("cmp old precious; [[ ! -e new ]]");
}

START_TEST(sigkill_leaves_no_file_where_one_can_be_nameless) {
    prepare();
    const int nameless = open(".", O_TMPFILE | O_WRONLY, 0600);
    ck_assert_int_eq(shell(format("%s " SORT "-o old", on_bad_disk("DISK_SIGNAL=9"))), 128 + 9);
    assert_script(nameless < 0 ? "cmp old precious; rm .opdock-*" : "cmp old precious");
}

START_TEST(a_signal_waits_while_a_file_is_overwritten_or_a_profile_saved) {
    prepare();
    ck_assert_int_eq(link("old", "twin"), 0);
    ck_assert_int_eq(shell(format("%s " SORT "-o old", on_bad_disk("DISK_SIGNAL=15"))), 128 + 15);
    assert_script("cmp old right.npy");
    assert_script(format("%s " TUNE "-o p.yaml; grep -q routes p.yaml",
                         on_bad_disk("DISK_SIGNAL=15 DISK_NAMES_ALL=1")));
    assert_script(format("trap '' HUP; %s " SORT "-o new; cmp new right.npy",
                         on_bad_disk("DISK_SIGNAL=1 DISK_NAMES_ALL=1")));
}

START_TEST(a_socket_that_does_not_block_gets_every_byte) {
    int ends[2];
    prepare();
    ck_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
              setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)) == 0 &&
              fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0);
    assert_script(format(SORT
                         "-o /dev/fd/%d & timeout 60 head -c %d <&%d | cmp - right.npy; wait $!",
                         ends[1], 128 + ELEMENTS, ends[0]));
}

START_TEST(extended_attributes_are_kept) {
    char value[8] = "";
    prepare();
    ck_assert_int_eq(setxattr("old", "user.origin", "mine", 4, 0), 0);
    assert_script(SORT "-o old; cmp old right.npy");
    ck_assert_int_eq(getxattr("old", "user.origin", value, sizeof value), 4);
    ck_assert_str_eq(value, "mine");
}

/* Root's programs then have a user's rights. */
static void drop_privileges(void) {
    static const int privileges[] = {CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER};
    for (int i = 0; i < COUNT(privileges) && geteuid() == 0; i++)
        ck_assert_int_eq(prctl(PR_CAPBSET_DROP, privileges[i]), 0);
}

START_TEST(a_file_may_be_written_where_its_folder_may_not) {
    prepare();
    drop_privileges();
    assert_script("mkdir d; mv old d; chmod 555 d; trap 'chmod 755 d' EXIT\n" SORT
                  "-o d/old; cmp d/old right.npy");
}

START_TEST(the_owner_and_group_are_kept_by_root_and_by_a_user) {
    static const char *const script =
        "cp precious old; chown 1234:5678 old; chmod 666 old\n" SORT "-o old; cmp old right.npy\n"
        "[[ $(stat -c %u:%g:%a old) == 1234:5678:666 ]]";
    prepare();
    assert_script(script);
    drop_privileges();
    assert_script("cp precious old; " SORT "-o old; cmp old right.npy\n"
                  "[[ $(stat -c %u:%g:%a old) == 1234:5678:666 ]]");
    ck_assert_int_eq(chmod("old", 0644), 0);
    ck_assert_int_eq(shell(DRAW "--svg old"), 1);
    assert_script("cmp old right.npy");
}

static bool has_user_attributes(void) {
    const char *folder = getenv("TMPDIR");
    return getxattr(folder ? folder : "/tmp", "user.absent", NULL, 0) >= 0 || errno != ENOTSUP;
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, data_arrives_and_nothing_else_changes, writes);
    ADD_TABLE(tests, what_would_lose_data_is_refused, refusals);
    ADD_TABLE(tests, a_full_disk_or_a_signal_leaves_all_as_it_was, mishaps);
    tcase_add_test(tests, sigkill_leaves_no_file_where_one_can_be_nameless);
    tcase_add_test(tests, a_signal_waits_while_a_file_is_overwritten_or_a_profile_saved);
    tcase_add_test(tests, a_socket_that_does_not_block_gets_every_byte);
    tcase_add_test(tests, a_file_may_be_written_where_its_folder_may_not);
    if (has_user_attributes())
        tcase_add_test(tests, extended_attributes_are_kept);
    else
        puts("skipped: extended attributes, which this file system lacks");
    if (geteuid() == 0)
        tcase_add_test(tests, the_owner_and_group_are_kept_by_root_and_by_a_user);
    else
        puts("skipped: files of another owner, which only root can make");
}
