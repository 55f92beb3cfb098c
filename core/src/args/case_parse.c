/* Reads calls written as text:
 *
 *   case    OP ARG...
 *   arg     [NAME=] (tensor | packed | number | boolean | enum name | for an output, an input's
 * name) packed  OP(ARG...), a call of an op whose output is packed tensor  DTYPE [ LENGTH,... ]
 * [@AXIS,... | :STRIDE,...] [+OFFSET]
 *
 * An integer in a tensor may be written 2^N. Arguments with no name fill the inputs and options,
 * but for a communicator, which is named and written as its number of ranks. */
#include "args/args.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MALFORMED(...) FAIL(OPDOCK_ERROR_VALUE, __VA_ARGS__)

struct layout {
    int64_t shape[OPDOCK_MAX_RANK], strides[OPDOCK_MAX_RANK];
};

/* One allocation holds this, a layout for each parameter, and then a copy of the text. */
struct stored_case {
    opdock_case exposed;
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    size_t bytes[OPDOCK_MAX_PARAMS];
    uint32_t owner[OPDOCK_MAX_PARAMS];
    opdock_case *makers[OPDOCK_MAX_PARAMS];
    opdock_packed made; /* a packed output */
    struct layout layouts[];
};

static bool read_integer(const char **at, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(*at, &end, 10);
    if (end == *at || errno)
        return false;
    if (*value == 2 && *end == '^' && isdigit((unsigned char)end[1])) {
        long power = strtol(end + 1, &end, 10);
        if (power > 62)
            return false;
        *value = (int64_t)1 << power;
    }
    *at = end + strspn(end, CASE_SPACES);
    return true;
}

/* Returns how many integers it read, or -1 if there are too many. */
static int32_t read_integers(const char **at, int64_t *values) {
    int32_t count = 0;
    for (; count < OPDOCK_MAX_RANK && read_integer(at, &values[count]); (*at)++) {
        count++;
        if (**at != ',')
            return count;
    }
    return count < OPDOCK_MAX_RANK ? count : -1;
}

static bool strides_from_order(struct layout *layout, int32_t ndim, const int64_t *order) {
    uint64_t seen = 0;
    uint64_t stride = 1; /* wraps only for a tensor that validation refuses */
    for (int32_t i = ndim - 1; i >= 0; i--) {
        if (order[i] < 0 || order[i] >= ndim || (seen >> order[i] & 1))
            return false;
        seen |= (uint64_t)1 << order[i];
        layout->strides[order[i]] = (int64_t)stride;
        stride *= (uint64_t)layout->shape[order[i]];
    }
    return true;
}

/* Sets `byte_offset` to the written offset. place_tensors adds the room for negative strides. */
static opdock_status parse_tensor(char *token, opdock_tensor *tensor, struct layout *layout) {
    char *bracket = strchr(token, '[');
    *bracket = '\0';
    opdock_type type = type_named(token);
    *bracket = '[';
    if (type == OPDOCK_TYPE_COUNT)
        return MALFORMED("\"%s\" has no known dtype: bool, i8 to i64, u8 to u64, f16, bf16, f32, "
                         "f64, f8e4m3, f8e5m2",
                         token);
    const char *at = bracket + 1;
    int32_t ndim = read_integers(&at, layout->shape);
    if (ndim < 0 || *at++ != ']')
        return MALFORMED("\"%s\" must give up to %d lengths, as in f32[8,16]", token,
                         OPDOCK_MAX_RANK);
    int64_t order[OPDOCK_MAX_RANK];
    for (int32_t i = 0; i < ndim; i++)
        order[i] = i;
    char form = *at;
    if (form == '@' || form == ':') {
        at++;
        if (read_integers(&at, form == '@' ? order : layout->strides) != ndim)
            return MALFORMED("\"%s\" needs %d numbers after '%c'", token, ndim, form);
    }
    if (form != ':' && !strides_from_order(layout, ndim, order))
        return MALFORMED("\"%s\" must name each axis once after '@'", token);
    int64_t offset = 0;
    if ((*at == '+' && !read_integer(&at, &offset)) || *at || offset > INT64_MAX / 64)
        return MALFORMED("\"%s\" may end in @AXES or :STRIDES, and then +OFFSET", token);
    *tensor = (opdock_tensor){.ndim = ndim,
                              .dtype = opdock_dtype_of(type),
                              .shape = layout->shape,
                              .strides = layout->strides,
                              .byte_offset = (uint64_t)(offset * opdock_type_size(type))};
    return OPDOCK_OK;
}

static bool parse_number(const char *text, opdock_value *value) {
    const char *digits = text + (*text == '-' || *text == '+');
    if (!parse_real(text, &value->as.f))
        return false;
    value->tag = OPDOCK_TAG_FLOAT;
    if (digits[strspn(digits, "0123456789")])
        return true;
    errno = 0;
    uint64_t size = strtoull(digits, NULL, 10);
    bool negative = *text == '-';
    if (errno || (negative && size > (uint64_t)INT64_MAX + 1)) {
        value->tag = OPDOCK_TAG_HUGE_INT;
    } else {
        value->tag = negative || size <= INT64_MAX ? OPDOCK_TAG_INT : OPDOCK_TAG_UINT;
        value->as.u = negative ? 0 - size : size;
    }
    return true;
}

opdock_status opdock_value_parse(const opdock_op *op, uint32_t param, const char *text,
                                 opdock_value *value) {
    NEED(op);
    NEED(text);
    NEED(value);
    if (param >= op->info.param_count)
        return MALFORMED("%s has no parameter %u", op->def.name, param);
    const opdock_param *def = &op->params[param];
    bool takes_bool = def->takes & OPDOCK_TAKES(OPDOCK_TAG_BOOL);
    bool takes_int = def->takes & (OPDOCK_TAKES(OPDOCK_TAG_INT) | OPDOCK_TAKES(OPDOCK_TAG_COMM));
    int choice = string_index(def->choices, text);
    opdock_value number = {0};
    bool is_number = parse_number(text, &number);
    int64_t integer = 0;
    bool boolean = false;
    if (choice >= 0)
        *value = opdock_tagged(OPDOCK_TAG_ENUM, choice);
    else if (is_number && (def->takes & OPDOCK_TAKES(number.tag)))
        *value = number;
    else if (takes_bool && parse_bool(text, &boolean))
        *value = opdock_tagged(OPDOCK_TAG_BOOL, boolean);
    else if (takes_int && parse_integer(text, &integer))
        *value = opdock_int_value(integer);
    else if ((def->takes & OPDOCK_TAKES(OPDOCK_TAG_FLOAT)) && parse_real(text, &number.as.f))
        *value = opdock_float_value(number.as.f);
    else
        return FAIL(OPDOCK_ERROR_TYPE, "%s: %s cannot be \"%s\"%s", op->def.name, def->name, text,
                    suggest_among(text, def->choices).text);
    return OPDOCK_OK;
}

static opdock_status param_named(const opdock_op *op, const char *name, uint32_t *index) {
    for (*index = 0; *index < op->info.param_count; ++*index)
        if (strcmp(op->params[*index].name, name) == 0)
            return OPDOCK_OK;
    struct suggestion suggestion = {.wrong = name};
    for (uint32_t i = 0; i < op->info.param_count; i++)
        suggestion_consider(&suggestion, op->params[i].name);
    return FAIL(OPDOCK_ERROR_TYPE, "%s has no parameter \"%s\"%s", op->def.name, name,
                suggestion.text);
}

static opdock_status parse_alias(struct stored_case *stored, uint32_t index, const char *token) {
    const opdock_op *op = stored->exposed.op;
    uint32_t input = 0;
    TRY(param_named(op, token, &input));
    if (!(op->params[index].in_place >> input & 1) || stored->args[input].tag != OPDOCK_TAG_TENSOR)
        return MALFORMED("%s: %s cannot be %s", op->def.name, op->params[index].name, token);
    stored->owner[index] = input;
    stored->tensors[index] = stored->tensors[input];
    stored->args[index] = stored->args[input]; /* a shared tensor marks a plan as in place */
    return OPDOCK_OK;
}

/* `call` is only room to work in. A call that packs has no packed input, which bounds the depth. */
static opdock_status parse_packed(struct stored_case *stored, uint32_t index, char *token,
                                  struct call *call) {
    char *inside = strchr(token, '(');
    char *last = token + strlen(token) - 1;
    if (*last != ')' || strchr(inside + 1, '('))
        return MALFORMED("\"%s\" must be one call that packs, as in pack(f32[8,16])", token);
    *inside++ = *last = '\0';
    const opdock_op *maker = op_loaded(stored->exposed.op->registry, token);
    if (!maker || !maker->def.describe_packed)
        return MALFORMED("\"%s\" is no op that packs", token);
    if (stored->exposed.op->params[index].role == OPDOCK_OUTPUT)
        return MALFORMED("%s: an output cannot be a call", stored->exposed.op->def.name);
    TRY(case_parse(maker, inside, call, &stored->makers[index]));
    stored->args[index] = stored->makers[index]->args[maker->outputs[0]];
    return OPDOCK_OK;
}

static bool goes_by_position(const opdock_op *op, uint32_t index) {
    const opdock_param *param = &op->params[index];
    return (param->role != OPDOCK_OUTPUT || (param->traits & OPDOCK_UPDATED)) &&
           !(op->collective && index == op->comm);
}

static opdock_status parse_token(struct stored_case *stored, char *token, uint32_t *next,
                                 struct call *call) {
    const opdock_op *op = stored->exposed.op;
    char *equals = token + strcspn(token, "=(");
    uint32_t index = 0;
    if (*equals == '=') {
        *equals = '\0';
        TRY(param_named(op, token, &index));
        token = equals + 1;
    } else {
        while (*next < op->info.param_count &&
               (!goes_by_position(op, *next) || stored->args[*next].tag != OPDOCK_TAG_ABSENT))
            ++*next;
        index = (*next)++;
        if (index == op->info.param_count)
            return FAIL(OPDOCK_ERROR_TYPE, "%s: \"%s\" is one argument too many", op->def.name,
                        token);
    }
    if (stored->args[index].tag != OPDOCK_TAG_ABSENT)
        return MALFORMED("%s: %s is given twice", op->def.name, op->params[index].name);
    if (strchr(token, '('))
        return parse_packed(stored, index, token, call);
    if (!strchr(token, '['))
        return op->params[index].role == OPDOCK_OUTPUT
                   ? parse_alias(stored, index, token)
                   : opdock_value_parse(op, index, token, &stored->args[index]);
    TRY(parse_tensor(token, &stored->tensors[index], &stored->layouts[index]));
    stored->args[index] = opdock_tensor_value(&stored->tensors[index]);
    return OPDOCK_OK;
}

/* Splits off the next token. Spaces within brackets and parentheses are part of it. Quotes are not,
 * nor is a comma at its end, as in a call that is written as in Python. */
static char *next_token(char **rest) {
    char *token = *rest + strspn(*rest, CASE_SPACES "'\"");
    char *end = token;
    for (int open = 0; *end && (open > 0 || !strchr(CASE_SPACES "'\"", *end)); end++)
        open += (*end == '[' || *end == '(') - (*end == ']' || *end == ')');
    *rest = end + (*end != '\0');
    end -= end > token + 1 && end[-1] == ',';
    *end = '\0';
    return *token ? token : NULL;
}

/* Stores the outputs that validation created, and sizes each tensor's buffer. */
static void place_tensors(struct stored_case *stored, struct call *call) {
    for (uint32_t i = 0; i < stored->exposed.count; i++) {
        opdock_arg *arg = &call->args[i];
        opdock_tensor *tensor = &stored->tensors[i];
        struct layout *layout = &stored->layouts[i];
        if (arg->value.tag == OPDOCK_TAG_PACKED)
            stored->bytes[i] = (size_t)arg->count;
        if (arg->value.tag == OPDOCK_TAG_PACKED && !stored->makers[i]) {
            stored->made = call->made;
            stored->args[i] = opdock_packed_value(&stored->made);
        }
        if (arg->value.tag != OPDOCK_TAG_TENSOR)
            continue;
        if (stored->args[i].tag == OPDOCK_TAG_ABSENT) {
            size_t bytes = (size_t)arg->ndim * sizeof(int64_t);
            *tensor = *arg->value.as.tensor;
            tensor->shape = memcpy(layout->shape, arg->shape, bytes);
            tensor->strides = memcpy(layout->strides, arg->strides, bytes);
            stored->args[i] = opdock_tensor_value(tensor);
        }
        tensor->byte_offset += (uint64_t)-call->extents[i].low;
        arg->first = (char *)((uintptr_t)arg->first + (uintptr_t)-call->extents[i].low);
        stored->bytes[i] = tensor->byte_offset + (uint64_t)call->extents[i].high + 1;
    }
}

opdock_status case_parse(const opdock_op *op, const char *text, struct call *call,
                         opdock_case **parsed) {
    uint32_t count = op->info.param_count;
    size_t length = strlen(text) + 1;
    struct stored_case *stored = calloc(1, sizeof *stored + count * sizeof(struct layout) + length);
    if (!stored)
        return OUT_OF_MEMORY();
    stored->exposed = (opdock_case){sizeof stored->exposed, count,           op,
                                    stored->args,           stored->tensors, stored->bytes,
                                    stored->owner,          stored->makers};
    for (uint32_t i = 0; i < count; i++)
        stored->owner[i] = i;
    char *rest = memcpy(stored->layouts + count, text, length);
    opdock_status status = OPDOCK_OK;
    uint32_t next = 0;
    for (char *token = next_token(&rest); token && status == OPDOCK_OK; token = next_token(&rest))
        status = parse_token(stored, token, &next, call);
    if (status == OPDOCK_OK)
        status = call_validate_alone(call, op, stored->args, count, PLANNING);
    if (status != OPDOCK_OK) {
        opdock_case_free(&stored->exposed);
        return status;
    }
    place_tensors(stored, call);
    *parsed = &stored->exposed;
    return OPDOCK_OK;
}

void opdock_case_free(opdock_case *parsed) {
    for (uint32_t i = 0; parsed && i < parsed->count; i++)
        opdock_case_free(parsed->makers[i]);
    free(parsed);
}

struct typical case_typical(const opdock_op *op, uint32_t class_index, opdock_type type) {
    struct typical typical = {""};
    op->def.typical(class_index, opdock_type_name(type), typical.text, sizeof typical.text - 1);
    return typical;
}
