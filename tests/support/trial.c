#include "support.h"

enum { MAX_CASES = 64 };

static opdock_case *cases[MAX_CASES];
static int case_count;

void upload(const opdock_case *made, uint32_t arg, void *bytes) {
    assert_ok(opdock_transfer(device, OPDOCK_TO_DEVICE, made->tensors[arg].data, 0, bytes,
                              made->bytes[arg], NULL));
}

void *download(const opdock_case *made, uint32_t arg) {
    void *bytes = keep(malloc(made->bytes[arg]));
    assert_ok(opdock_transfer(device, OPDOCK_TO_HOST, made->tensors[arg].data, 0, bytes,
                              made->bytes[arg], NULL));
    return bytes;
}

void download_args(const opdock_case *made, opdock_value *args, opdock_tensor *tensors) {
    for (uint32_t i = 0; i < made->count; i++) {
        args[i] = made->args[i];
        if (args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        tensors[i] = made->tensors[i];
        tensors[i].data = download(made, i);
        args[i].as.tensor = &tensors[i];
    }
}

void set_all(const opdock_case *made, uint32_t arg, uint64_t bits) {
    size_t size = made->tensors[arg].dtype.bits / 8;
    char *bytes = keep(malloc(made->bytes[arg]));
    for (size_t at = 0; at < made->bytes[arg]; at += size)
        memcpy(bytes + at, &bits, size);
    upload(made, arg, bytes);
}

opdock_case *make_case(const char *spelled) {
    ck_assert_int_lt(case_count, MAX_CASES);
    assert_ok(opdock_case_parse(context, spelled, &cases[case_count]));
    opdock_case *made = cases[case_count++];
    for (uint32_t i = 0; i < made->count; i++) {
        opdock_tensor *tensor = &made->tensors[i];
        if (made->args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        tensor->device = opdock_device_describe(device)->place;
        tensor->data = made->tensors[made->owner[i]].data;
        if (made->owner[i] != i)
            continue;
        const opdock_param *param = opdock_op_describe(made->op)->params[i];
        void *bytes = memset(keep(malloc(made->bytes[i])), POISON, made->bytes[i]);
        if (param->role != OPDOCK_OUTPUT ||
            (param->traits & OPDOCK_UPDATED)) /* it may have no fill */
            (void)opdock_fill_input(made->op, made->args, made->count, i, OPDOCK_FOR_CHECK, 1,
                                    bytes, (int64_t)made->bytes[i] / (tensor->dtype.bits / 8));
        assert_ok(opdock_allocate(device, made->bytes[i], &tensor->data));
        upload(made, i, bytes);
    }
    return made;
}

opdock_status call_case(const opdock_case *made, const opdock_scope *scope) {
    opdock_options options = {.size = sizeof options, .scope = scope};
    return opdock_call(device, made->op, made->args, made->count, &options);
}

opdock_scope *impl_scope(const opdock_case *made, const char *flags, int index) {
    char *json = NULL;
    opdock_scope *found = NULL;
    assert_ok(opdock_explain(device, made->op, made->args, made->count, NULL, &json));
    for (int i = 0, taken = 0; !found; i++) {
        const char *verdict = json_path(json, format("candidates|%d|verdict", i));
        if (strcmp(verdict, "(missing)") == 0)
            break;
        if (strstr("chosen, accepts, on request", verdict) && taken++ == index)
            found = scope_of(flags, json_path(json, format("candidates|%d|name", i)));
    }
    opdock_text_free(json);
    ck_assert(found || index > 0);
    return found;
}

void release_cases(void) {
    while (case_count) {
        opdock_case *made = cases[--case_count];
        for (uint32_t i = 0; i < made->count; i++)
            if (made->owner[i] == i)
                assert_ok(opdock_release(device, made->tensors[i].data));
        opdock_case_free(made);
    }
}
