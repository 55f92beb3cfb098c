/* opdock run, and the .npy files that it reads and writes. */
#include "fakes/toy.h"
#include "support/support.h"

#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define DICT(descr, order, shape)                                                                  \
    "{'descr': '" descr "', 'fortran_order': " order ", 'shape': " shape ", }"

static void write_npy(const char *path, int version, const char *header, const void *data,
                      size_t bytes) {
    FILE *file = fopen(path, "wb");
    uint32_t length = (uint32_t)strlen(header) + 1;
    ck_assert_ptr_nonnull(file);
    fprintf(file, "\x93NUMPY%c%c", version, 0);
    fwrite(&length, version == 1 ? 2 : 4, 1, file);
    fprintf(file, "%s\n", header);
    fwrite(data, 1, bytes, file);
    ck_assert_int_eq(fclose(file), 0);
}

static void assert_npy(const char *path, const char *header, const void *data, size_t bytes) {
    size_t length = 0;
    const char *file = read_file(path, &length);
    ck_assert_uint_eq(length, 128 + bytes);
    ck_assert_mem_eq(file, "\x93NUMPY\1\0\x76\0", 10);
    ck_assert_mem_eq(file + 10, format("%-117s\n", header), 118);
    ck_assert(memcmp(file + 128, data, bytes) == 0);
}

static void assert_runs(const char *arguments) {
    struct outcome outcome = command(arguments);
    ck_assert_msg(outcome.status == 0, "%s", outcome.err);
}

static const uint16_t six[] = {1, 2, 3, 4, 5, 6};

static const struct {
    int version;
    const char *header;
    uint16_t data[6];
} forms[] = {
    {1, DICT("<u2", "False", "(2, 3)"), {1, 2, 3, 4, 5, 6}},
    {2, DICT("<u2", "True", "(2, 3)"), {1, 4, 2, 5, 3, 6}},
    {3, DICT(">u2", "False", "(2, 3)"), {0x100, 0x200, 0x300, 0x400, 0x500, 0x600}},
    {1, "{\"shape\":(2L,3L,),\"descr\":\"=u2\",\"fortran_order\":False}", {1, 2, 3, 4, 5, 6}},
};

START_TEST(every_form_of_a_file_reads_alike) {
    write_npy("in.npy", forms[_i].version, forms[_i].header, forms[_i].data, sizeof six);
    assert_runs("run copy in.npy -o out.npy");
    assert_npy("out.npy", DICT("<u2", "False", "(2, 3)"), six, sizeof six);
}

START_TEST(bf16_is_void_and_arrays_may_be_0_d_or_empty) {
    write_npy("one.npy", 1, DICT("|V2", "False", "()"), (uint16_t[]){0x3f80}, 2);
    write_npy("three.npy", 1, DICT("<V2", "False", "(1,)"), (uint16_t[]){0x4040}, 2);
    write_npy("none.npy", 1, DICT("<f4", "False", "(0, 3)"), "", 0);
    assert_runs("run lerp one.npy weight=0.5 three.npy -o two.npy");
    assert_npy("two.npy", DICT("<V2", "False", "(1,)"), (uint16_t[]){0x4000}, 2);
    assert_runs("run lt -3 one.npy -o one.npy");
    assert_npy("one.npy", DICT("|b1", "False", "()"), "\1", 1);
    assert_runs("run eq none.npy two.npy -o out.npy");
    assert_npy("out.npy", DICT("|b1", "False", "(0, 3)"), "", 0);
}

START_TEST(several_outputs_come_back_from_a_device) {
    add_toy("");
    write_npy("in.npy", 1, DICT("<u2", "False", "(6,)"), six, sizeof six);
    const char *json =
        command("run --json --device toy:1 toy.probe in.npy style=fancy -o a.npy -o b.npy").out;
    ck_assert_str_eq(json_path(json, "impl"), "toy/second");
    ck_assert_str_eq(json_path(json, "outputs|0|tensor"), format("i64[%d]", SEEN_COUNT));
    assert_npy("b.npy", DICT("<i8", "False", "()"), (int64_t[]){6}, 8);
    write_file("a.npy", "precious");
    ck_assert_int_eq(command("run --device toy toy.probe in.npy -o a.npy -o gone/b.npy").status, 1);
    ck_assert_str_eq(read_file("a.npy", NULL), "precious");
}

static void assert_refused(const char *arguments, int status, const char *message) {
    write_file("out.npy", "precious");
    struct outcome outcome = command(arguments);
    assert_contains(outcome.err, message);
    ck_assert_int_eq(outcome.status, status);
    ck_assert_str_eq(read_file("out.npy", NULL), "precious");
    glob_t litter;
    ck_assert_int_eq(glob(".opdock-*", 0, NULL, &litter), GLOB_NOMATCH);
}

static const struct {
    int version;
    const char *header, *message;
} broken[] = {
    {4, DICT("<u2", "False", "(6,)"), "version"},
    {1, DICT("<u2", "False", "(7,)"), "in.npy: truncated"},
    {1, DICT("<u2", "False", "(4000000000000,)"), "truncated"},
    {1, DICT("<u2", "False", "(4294967296, 4294967296)"), "truncated"},
    {1, DICT("<u2", "False", "(-6,)"), "its shape"},
    {1, DICT("<u2", "False", "(99999999999999999999,)"), "its shape"},
    {1, DICT("<c8", "False", "(1,)"), "no dtype \"<c8\""},
    {1, DICT("|O", "False", "(1,)"), "no dtype \"|O\""},
    {1, DICT("<", "False", "(1,)"), "no dtype"},
    {1, "{'descr': [('a', '<u2')], 'fortran_order': False, 'shape': (1,)}", "records"},
    {1, "{'descr': '<u2', 'shape': (1,)}", "lacks"},
    {1, "{'descr", "malformed"},
    {1, "", "no dict"},
};

START_TEST(a_broken_file_is_named_and_the_output_is_kept) {
    write_npy("in.npy", broken[_i].version, broken[_i].header, six, sizeof six);
    assert_refused("run copy in.npy -o out.npy", 1, broken[_i].message);
}

START_TEST(a_file_cut_at_any_length_is_refused) {
    size_t length = 0;
    write_npy("in.npy", 2, DICT("<u2", "False", "(6,)"), six, sizeof six);
    const char *whole = read_file("in.npy", &length);
    for (size_t cut = 0; cut < length; cut += cut < 14 ? 1 : 7) {
        write_bytes("in.npy", whole, cut);
        assert_refused("run copy in.npy -o out.npy", 1, "in.npy: ");
    }
}

START_TEST(a_wrong_run_is_named_and_the_output_is_kept) {
    write_npy("a.npy", 1, DICT("<u2", "False", "(6,)"), six, sizeof six);
    write_npy("b.npy", 1, DICT("<u2", "False", "(2,)"), six, 4);
    write_file("c.npz", "PK\3\4 and so on");
    assert_refused("run lt a.npy b.npy -o out.npy", 1, "u16[6] and u16[2] do not broadcast");
    assert_refused("run lerp a.npy a.npy 1 -o out.npy", 1, "not u16");
    assert_refused("run lt a.npy gone.npy -o out.npy", 1, "gone.npy: No such file");
    assert_refused("run lt a.npy c.npz -o out.npy", 1, ".npz archive");
    assert_refused("run lt a.npy plugins -o out.npy", 1, "Is a directory");
    assert_refused("run lt a.npy -o out.npy", 2, "b is missing");
    assert_refused("run lt a.npy 1 2 -o out.npy", 2, "no parameter for \"2\"");
    assert_refused("run lt a.npy c=1 -o out.npy", 2, "no parameter for \"c=1\"");
    assert_refused("run lt a.npy 1", 2, "needs 1 -o");
}

START_TEST(a_failed_write_keeps_the_old_file) {
    write_npy("in.npy", 1, DICT("|u1", "False", "(2000000,)"), keep(calloc(2000000, 1)), 2000000);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000000, 1000000}), 0);
    assert_refused("run copy in.npy -o out.npy", 1, "out.npy: File too large");
}

START_TEST(an_output_keeps_its_link_and_its_mode) {
    struct stat about;
    write_npy("in.npy", 1, DICT("<u2", "False", "(6,)"), six, sizeof six);
    write_file("real.npy", "old");
    ck_assert(chmod("real.npy", 0600) == 0 && symlink("real.npy", "link.npy") == 0);
    assert_runs("run copy in.npy -o link.npy");
    assert_npy("real.npy", DICT("<u2", "False", "(6,)"), six, sizeof six);
    ck_assert(stat("real.npy", &about) == 0 && (about.st_mode & 0777) == 0600);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, every_form_of_a_file_reads_alike, forms);
    ADD_TABLE(tests, a_broken_file_is_named_and_the_output_is_kept, broken);
    tcase_add_test(tests, bf16_is_void_and_arrays_may_be_0_d_or_empty);
    tcase_add_test(tests, several_outputs_come_back_from_a_device);
    tcase_add_test(tests, a_file_cut_at_any_length_is_refused);
    tcase_add_test(tests, a_wrong_run_is_named_and_the_output_is_kept);
    tcase_add_test(tests, a_failed_write_keeps_the_old_file);
    tcase_add_test(tests, an_output_keeps_its_link_and_its_mode);
}
