/* What every test program shares. Each test starts in an empty folder of its own, whose `plugins`
 * is on the search path, and what it leaves in the globals is released after it. */
#ifndef OPDOCK_TESTS_SUPPORT_H
#define OPDOCK_TESTS_SUPPORT_H

#include <opdock/ops.h>

#include <check.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define ADD_TABLE(tests, test, table) tcase_add_loop_test(tests, test, 0, COUNT(table))
#define PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

#define assert_ok(call) check_status((call), OPDOCK_OK, "", __FILE__, __LINE__)
#define assert_fails(call, status, words) check_status((call), status, words, __FILE__, __LINE__)
#define assert_contains(text, words) check_contains(text, words, __FILE__, __LINE__)
void check_status(opdock_status got, opdock_status wanted, const char *words, const char *file,
                  int line);
void check_contains(const char *text, const char *words, const char *file, int line);

/* Each program defines this. It may exit with SKIPPED. */
enum { SKIPPED = 77 };
void add_tests(TCase *tests);

/* The program's argument, or "cpu". The program is skipped if there is no such device. */
extern const char *device_name;
extern opdock_context *context;
extern opdock_device *device;

/* These last until the test ends. */
void *keep(void *memory);
char *format(const char *pattern, ...) PRINTF(1);
char *read_file(const char *path, size_t *length);
opdock_scope *scope_of(const char *flags, const char *impl);

void write_bytes(const char *path, const void *bytes, size_t length);
void write_file(const char *path, const char *text);
/* The whole path of something in the build folder. */
char *built(const char *path);
char *fake_library(const char *name);
/* Writes plugins/NAME.yaml for a fake, ending in `more`. */
void add_fake(const char *name, const char *more);
/* For the toy plugin, with all that it drives and provides. */
void add_toy(const char *more);

/* Opens the global context anew, with this text as site.yaml. */
opdock_status open_config(const char *text);
/* The same, and the global device; both must succeed. */
void open_device(const char *config, const char *name);

/* The value at a path such as "plugins|cpu|state", where a step into an array is an index or a
 * member's name. "(missing)" if there is none. */
const char *json_path(const char *json, const char *path);
const char *listed(const char *path);
const char *counted(const char *path);
const char *explained(const char *spelled, const opdock_scope *scope, const char *path);

/* Runs the opdock command through the shell. */
struct outcome {
    int status;
    const char *out, *err;
};
struct outcome command(const char *arguments);

/* Whether to run a pointwise case. On xpu nearly each is a kernel of its own to compile, so an
 * eighth of them run, unless WHOLE_TESTS is set, as scripts/release does. */
bool is_sampled(const char *spelled);

/* ---- trial.c: cases with buffers on the global device ---- */

/* Inputs hold the op's hard values, and outputs the byte POISON. */
enum { POISON = 0xa5 };
opdock_case *make_case(const char *spelled);
/* Sets each element of the argument's buffer to the low bytes of `bits`. */
void set_all(const opdock_case *made, uint32_t arg, uint64_t bits);
/* The argument's whole buffer. */
void *download(const opdock_case *made, uint32_t arg);
/* The arguments, with each tensor downloaded and described in `tensors`. */
void download_args(const opdock_case *made, opdock_value *args, opdock_tensor *tensors);
void upload(const opdock_case *made, uint32_t arg, void *bytes);
opdock_status call_case(const opdock_case *made, const opdock_scope *scope);
/* The scope of the `index`th implementation on the device, the reference included, that takes the
 * case; NULL after the last. There must be one. */
opdock_scope *impl_scope(const opdock_case *made, const char *flags, int index);
void release_cases(void);

#endif
