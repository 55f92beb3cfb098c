/* What `opdock check` does not reach of attention on cuda: each kernel's own paths, tiles that must
 * not be read, and launches that overlap. */
#include "support/support.h"

#define TWICE(tensor) " " tensor " " tensor
#define PAGES(entries, columns)                                                                    \
    " kv_len=i32[" #entries "] page_table=i32[" #entries "," #columns "]"
#define CAUSAL " causal=bottom_right"

/* Each list ends in NULL, and its implementation must take all of it. */
static const char *const hopper_cases[] = {
    "bf16[1,2,150,192]" TWICE("bf16[1,1,430,192]") CAUSAL,
    "f16[1,2,150,256]" TWICE("f16[1,1,430,256]") " return_lse=true",
    "f16[2,2,140,136]" TWICE("f16[2,1,300,136]") " mask=bool[140,300] kv_len=i32[2]",
    "bf16[2,2,140,256]" TWICE("bf16[2,1,300,256]") " mask=bf16[2,2,1,300] softcap=3",
    "bf16[1,1,384,64]" TWICE("bf16[1,1,700,64]") CAUSAL " window=150",
    "bf16[1,1,130,64]" TWICE("bf16[1,1,2000,64]") " mask=bool[2000]",
    "bf16[1,140,190,8]" TWICE("bf16[1,7,136,8]") " causal=true",
    "bf16[2,1,190,64]" TWICE("bf16[50,1,16,64]") PAGES(2, 40),
    "bf16[3,2,197,64]" TWICE("bf16[3,2,197,64]") " kv_len=i32[3] softcap=2",
    "bf16[1,1,130,128]" TWICE("bf16[1,1,900,128]") " softcap=50",
    "f16[2,2,140,128]" TWICE("f16[60,1,8,128]") PAGES(2, 50) CAUSAL,
    "bf16[2,2,140,192]" TWICE("bf16[9,1,64,192]") PAGES(2, 7) CAUSAL,
    "bf16[1,2,400,256]" TWICE("bf16[60,1,16,256]") PAGES(5, 25) " q_offsets=i32[6]" CAUSAL,
    /* These are copied first. */
    "bf16[2,4,200,256]" TWICE("f8e4m3[60,1,16,256]") PAGES(2, 25) CAUSAL " softcap=20",
    "bf16[1,1,270,128] bf16[1,1,263,128] bf16[1,1,263,128]@0,1,3,2",
    "f16[2,2,130,200] f8e4m3[2,1,99,200]:0,0,200,1 bf16[2,1,99,256]@0,1,3,2",
    "f32[1,4,70,128]" TWICE("f16[1,1,256,128]") " mask=f16[70,256] precision=half", NULL};

static const char *const decode_cases[] = {
    "bf16[1,8,1,64]" TWICE("bf16[90,2,16,64]") PAGES(1, 150) " sinks=f32[8] return_lse=true",
    "f16[2,12,2,128]" TWICE("f16[9,2,128,128]") PAGES(2, 7) CAUSAL " window=300",
    "bf16[2,4,1,256]" TWICE("f8e4m3[60,1,16,256]") PAGES(2, 25) " softcap=20",
    "f16[2,4,3,48]" TWICE("f8e5m2[2,1,700,48]") " mask=bool[2,4,3,700]",
    "f32[1,8,2,128]" TWICE("f16[1,2,1500,128]") " mask=f16[2,1500] precision=half",
    "bf16[1,1,2,128] bf16[1,1,1001,128] bf16[1,1,1001,128]@0,1,3,2",
    "f16[1,2,1,200] f16[1,1,133,200] f16[1,1,133,200]@0,1,3,2+3",
    /* These are balanced on the device. */
    "bf16[40,4,1,8]" TWICE("bf16[300,2,24,8]") PAGES(40, 100),
    "bf16[1,16,40,16]" TWICE("f8e4m3[300,2,64,16]") PAGES(36, 40) " q_offsets=i32[37]" CAUSAL,
    NULL};

static const char *const mma_cases[] = {
    "bf16[2,3,100,128]" TWICE("f8e4m3[60,1,16,128]") PAGES(2, 25) CAUSAL " window=90",
    "f16[1,2,130,72] f16[1,1,301,72] f16[1,1,301,72]@0,1,3,2 mask=f32[2,130,301]",
    "f32[1,2,70,256]" TWICE("f32[1,1,600,256]") " mask=bool[600] precision=half", NULL};

static const char *const general_cases[] = {
    "f32[2,4,40,16]" TWICE("f32[2,2,900,16]") " mask=bool[2,1,40,900]",
    "f16[1,2,3,8] f64[1,1,2000,8] f8e5m2[1,1,2000,8] mask=f64[2,1,2000]", NULL};

#define SCANNING "cuda.scan_keys=0"

static const struct {
    const char *impl, *flags;
    const char *const *cases;
} paths[] = {{"hopper", SCANNING, hopper_cases},
             {"hopper", "cuda.section_bytes=0", hopper_cases},
             {"decode", "cuda.cluster_keys=65536", decode_cases},
             {"decode", "cuda.cluster_keys=0," SCANNING, decode_cases},
             {"decode", "cuda.cluster_keys=0,cuda.decode_warps=1", decode_cases},
             {"mma", SCANNING, mma_cases},
             {"general", SCANNING, general_cases}};

static bool is_available(const char *impl) {
    const char *verdict = explained("attention bf16[1,1,1,8]" TWICE("bf16[1,1,1,8]"), NULL,
                                    format("candidates|cuda/%s|verdict", impl));
    return strcmp(verdict, "unavailable") != 0;
}

/* Where hopper does not run, mma takes its cases. */
START_TEST(every_path_is_right) {
    open_device("", device_name);
    char *arguments =
        format("check --device %s --impl cuda/%s --flag %s --seed %d", device_name,
               is_available(paths[_i].impl) ? paths[_i].impl : "mma", paths[_i].flags, _i);
    int count = 0;
    for (; paths[_i].cases[count]; count++)
        arguments = format("%s 'attention %s'", arguments, paths[_i].cases[count]);
    const struct outcome outcome = command(arguments);
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
    assert_contains(outcome.out, format("%d passed, 0 declined", count));
}

/* k and v claim 4 GiB, but have memory only for the keys that the mask shows. The output lies
 * between their first two rows, where the engine can tell that it overlaps neither. */
START_TEST(tiles_that_a_mask_hides_are_not_read) {
    enum { SHOWN = 384, KEYS = 1 << 18, ROW_STEP = 8192, FEATURES = 64, THREE = 0x4040 };
    open_device("", device_name);
    const opdock_case *memory = make_case(format("copy bf16[%d,%d]", SHOWN, ROW_STEP));
    const opdock_case *made = make_case(
        format("attention bf16[1,1,1,64]" TWICE("bf16[1,1,%d,64]:0,0,0,1") " mask=bool[%d]", KEYS,
               KEYS, KEYS));
    uint8_t *mask = keep(calloc(KEYS, 1));
    memset(mask, 1, SHOWN);
    upload(made, OPDOCK_ATTENTION_MASK, mask);
    set_all(made, OPDOCK_ATTENTION_Q, 0);
    opdock_tensor cache = made->tensors[OPDOCK_ATTENTION_K];
    opdock_tensor out = made->tensors[OPDOCK_ATTENTION_OUT];
    cache.data = out.data = memory->tensors[OPDOCK_COPY_SRC].data;
    cache.strides = (const int64_t[]){0, 0, ROW_STEP, 1};
    out.byte_offset = sizeof(uint16_t[FEATURES]);
    made->args[OPDOCK_ATTENTION_K] = made->args[OPDOCK_ATTENTION_V] = opdock_tensor_value(&cache);
    made->args[OPDOCK_ATTENTION_OUT] = opdock_tensor_value(&out);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        uint16_t *elements = download(memory, OPDOCK_COPY_SRC);
        for (int i = 0; i < SHOWN * ROW_STEP; i++)
            elements[i] = i % ROW_STEP < FEATURES ? THREE : 0;
        upload(memory, OPDOCK_COPY_SRC, elements);
        assert_ok(call_case(made, scope));
        elements = download(memory, OPDOCK_COPY_SRC);
        for (int i = 0; i < FEATURES; i++)
            ck_assert_int_eq(elements[FEATURES + i], THREE);
    }
}

enum { STEPS = 48, COLUMNS = 32, STEP_BYTES = sizeof(uint16_t[4][64]) };

/* Just before each call, a copy changes its length or one of its page ids. */
static void *run_steps(const char *flags) {
    const opdock_case *step = make_case("attention bf16[1,4,1,64]" TWICE("bf16[64,1,16,64]")
                                            PAGES(1, 32) CAUSAL " window=200");
    const opdock_case *change = make_case("copy i32[1]");
    const opdock_case *numbers = make_case(format("copy i32[%d] out=i32[%d]", STEPS, STEPS));
    const opdock_case *results = make_case(format("copy u8[%d]", STEPS * STEP_BYTES));
    const opdock_scope *scope = scope_of(flags, NULL);
    int32_t given[STEPS];
    for (int i = 0; i < STEPS; i++)
        given[i] = i % 2 ? i : 16 * COLUMNS - 7 * i;
    upload(numbers, OPDOCK_COPY_SRC, given);
    set_all(step, OPDOCK_ATTENTION_PAGE_TABLE, 0);
    opdock_tensor from = change->tensors[OPDOCK_COPY_SRC];
    opdock_tensor to = change->tensors[OPDOCK_COPY_OUT];
    opdock_tensor out = step->tensors[OPDOCK_ATTENTION_OUT];
    change->args[OPDOCK_COPY_SRC] = opdock_tensor_value(&from);
    change->args[OPDOCK_COPY_OUT] = opdock_tensor_value(&to);
    step->args[OPDOCK_ATTENTION_OUT] = opdock_tensor_value(&out);
    from.data = numbers->tensors[OPDOCK_COPY_SRC].data;
    out.data = results->tensors[OPDOCK_COPY_OUT].data;
    for (int i = 0; i < STEPS; i++) {
        to.data = step->tensors[i % 2 ? OPDOCK_ATTENTION_PAGE_TABLE : OPDOCK_ATTENTION_KV_LEN].data;
        to.byte_offset = i % 2 ? sizeof *given * (size_t)(given[i - 1] / 16 - 2) : 0;
        assert_ok(call_case(change, scope));
        assert_ok(call_case(step, scope));
        from.byte_offset += sizeof *given;
        out.byte_offset += STEP_BYTES;
    }
    return download(results, OPDOCK_COPY_OUT);
}

START_TEST(overlapped_steps_see_the_latest_lengths_and_pages) {
    open_device("", device_name);
    const char *separate = run_steps("cuda.overlap_launch=false");
    for (size_t i = 1; i < STEPS; i++)
        ck_assert(memcmp(separate + i * STEP_BYTES, separate + (i - 1) * STEP_BYTES, STEP_BYTES));
    ck_assert(memcmp(run_steps("cuda.overlap_launch=true"), separate, (size_t)STEPS * STEP_BYTES) ==
              0);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, every_path_is_right, paths);
    tcase_add_test(tests, tiles_that_a_mask_hides_are_not_read);
    tcase_add_test(tests, overlapped_steps_see_the_latest_lengths_and_pages);
}
