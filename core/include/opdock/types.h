/* What hosts and plugins share: statuses, tensors, values and the parameters of an op.
 *
 * A struct that starts with `size` grows at its end: set `size` to its sizeof and zero what you do
 * not use. The other structs are frozen. */
#ifndef OPDOCK_TYPES_H
#define OPDOCK_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define OPDOCK_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define OPDOCK_EXPORT __attribute__((visibility("default")))
#endif

/* A host and a plugin of the same major version work together, whichever is newer. */
#define OPDOCK_ABI_MAJOR 1
#define OPDOCK_ABI_MINOR 1
#define OPDOCK_ABI_VERSION(major, minor) ((uint32_t)(major) << 16 | (uint32_t)(minor))
#define OPDOCK_ABI OPDOCK_ABI_VERSION(OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR)

#define OPDOCK_MAX_RANK 64
#define OPDOCK_MAX_PARAMS 24
#define OPDOCK_MAX_OUTPUTS 4
#define OPDOCK_MAX_GROUP 65536 /* ranks of a communicator */

typedef enum opdock_status {
    OPDOCK_OK = 0,
    OPDOCK_ERROR_VALUE,       /* a wrong shape, device, overlap or number */
    OPDOCK_ERROR_TYPE,        /* a wrong dtype, or a wrong kind or number of arguments */
    OPDOCK_ERROR_CONFIG,      /* the config, OPDOCK_FLAGS or a scope is wrong */
    OPDOCK_ERROR_NOT_FOUND,   /* no such op, device or plugin here */
    OPDOCK_ERROR_UNSUPPORTED, /* no implementation takes the call, or the device lacks a feature */
    OPDOCK_ERROR_PLUGIN,      /* a plugin is broken */
    OPDOCK_ERROR_DEVICE,      /* the device or its driver failed */
    OPDOCK_ERROR_MEMORY,
    OPDOCK_ERROR_MISMATCH, /* results differ from the reference's */
    OPDOCK_ERROR_COMM      /* a rank is dead, late or aborted, or the ranks disagree */
} opdock_status;

/* The element types, numbered for use as an index. The list only grows, and its order says nothing
 * about the types after the first 13. Code gets one of those only if it declares that type. */
typedef enum opdock_type {
    OPDOCK_BOOL,
    OPDOCK_I8,
    OPDOCK_I16,
    OPDOCK_I32,
    OPDOCK_I64,
    OPDOCK_U8,
    OPDOCK_U16,
    OPDOCK_U32,
    OPDOCK_U64,
    OPDOCK_F16,
    OPDOCK_BF16,
    OPDOCK_F32,
    OPDOCK_F64,
    OPDOCK_TYPE_COUNT, /* counts the types above, and stands for "no such type" */
    OPDOCK_F8E4M3,     /* OCP's E4M3, which has no infinity */
    OPDOCK_F8E5M2
} opdock_type;

/* One past the last type that this header knows. The library may know more. */
#define OPDOCK_TYPE_END (OPDOCK_F8E5M2 + 1)

/* Sets of types. */
#define OPDOCK_TYPE_BIT(type) (UINT64_C(1) << (type))
#define OPDOCK_BASIC_TYPES (OPDOCK_TYPE_BIT(OPDOCK_TYPE_COUNT) - 1)
#define OPDOCK_FLOAT_TYPES (OPDOCK_TYPE_BIT(OPDOCK_TYPE_COUNT) - OPDOCK_TYPE_BIT(OPDOCK_F16))
#define OPDOCK_FP8_TYPES (OPDOCK_TYPE_BIT(OPDOCK_F8E4M3) | OPDOCK_TYPE_BIT(OPDOCK_F8E5M2))

/* DLPack's DLDataTypeCode and DLDeviceType values. */
enum { OPDOCK_DL_INT = 0, OPDOCK_DL_UINT = 1, OPDOCK_DL_FLOAT = 2 };
enum { OPDOCK_DL_BFLOAT = 4, OPDOCK_DL_BOOL = 6 };
enum { OPDOCK_DL_F8E4M3 = 10, OPDOCK_DL_F8E5M2 = 12 };
enum { OPDOCK_DL_CPU = 1, OPDOCK_DL_CUDA = 2, OPDOCK_DL_OPENCL = 4, OPDOCK_DL_EXT_DEV = 12 };

/* DLPack's DLDataType. */
typedef struct opdock_dtype {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} opdock_dtype;

/* What the library knows of a type. It lasts as long as the process. */
typedef struct opdock_type_info {
    uint32_t size;
    opdock_dtype dtype;
    const char *name;
    int32_t bytes; /* of an element */
} opdock_type_info;

/* DLPack's DLDevice. */
typedef struct opdock_place {
    int32_t type;
    int32_t id;
} opdock_place;

/* DLPack's DLTensor, so a pointer cast converts. The caller owns everything that it points to. */
typedef struct opdock_tensor {
    void *data;
    opdock_place device;
    int32_t ndim;
    opdock_dtype dtype;
    const int64_t *shape;
    const int64_t *strides; /* in elements, of any sign; NULL means row-major */
    uint64_t byte_offset;   /* from `data` to the element whose indices are all 0 */
} opdock_tensor;

/* The numbers that a packed weight holds. It stands for `value * scale + offset`, where each group
 * along the last axis has a scale and an offset. Integer scales and offsets are multiplied by the
 * super-scale and the super-offset of their OPDOCK_SUPER_GROUP values. A type is OPDOCK_TYPE_COUNT
 * for what the weight lacks. */
typedef struct opdock_encoding {
    opdock_type value;
    int32_t bits;  /* that a value needs */
    int64_t group; /* the number of values in a group, or 0 if there is no scale and no offset */
    opdock_type scale, offset, super_scale, super_offset;
} opdock_encoding;

#define OPDOCK_SUPER_GROUP 256
#define OPDOCK_PACKED_RANK 4
#define OPDOCK_PACKED_ALIGNMENT 64

/* Describes a weight whose bytes are laid out in a format that a plugin owns. opdock_query fills
 * it in, for an op that has a packed output. The host then sets only `data` and `byte_offset`, to
 * `bytes` bytes of its own on the device. It may copy this struct, and move the bytes. */
typedef struct opdock_packed {
    uint32_t size;
    int32_t ndim;
    void *data;
    uint64_t byte_offset; /* the first byte must be aligned to OPDOCK_PACKED_ALIGNMENT */
    int64_t bytes;
    int64_t shape[OPDOCK_PACKED_RANK];
    opdock_encoding encoding;
    /* "plugin/name", which lasts as long as the context. It is NULL in a case, where no device has
     * chosen a format yet, and `bytes` is then the size of the op's reference layout. */
    const char *format;
    opdock_place device;
    uint64_t context; /* a serial number */
    char origin[256]; /* the call that makes it, as a case writes it: "pack(i8[8,64] f16[8,2])" */
} opdock_packed;

typedef enum opdock_tag {
    OPDOCK_TAG_ABSENT = 0,
    OPDOCK_TAG_TENSOR,
    OPDOCK_TAG_BOOL,     /* as.i is 0 or 1 */
    OPDOCK_TAG_INT,      /* as.i */
    OPDOCK_TAG_UINT,     /* as.u, for an integer that int64_t cannot hold */
    OPDOCK_TAG_HUGE_INT, /* as.f, the nearest double to an integer beyond 64 bits */
    OPDOCK_TAG_FLOAT,    /* as.f */
    OPDOCK_TAG_ENUM,     /* as.i indexes the parameter's `choices` */
    OPDOCK_TAG_COMM,     /* as.comm, the communicator of a collective */
    OPDOCK_TAG_PACKED    /* as.packed */
} opdock_tag;

#define OPDOCK_TAKES(tag) (1U << (tag))
#define OPDOCK_TAKES_TENSOR OPDOCK_TAKES(OPDOCK_TAG_TENSOR)
#define OPDOCK_TAKES_NUMBER                                                                        \
    (OPDOCK_TAKES(OPDOCK_TAG_BOOL) | OPDOCK_TAKES(OPDOCK_TAG_INT) |                                \
     OPDOCK_TAKES(OPDOCK_TAG_UINT) | OPDOCK_TAKES(OPDOCK_TAG_HUGE_INT) |                           \
     OPDOCK_TAKES(OPDOCK_TAG_FLOAT))

/* One argument of a call. An all-zero value is an absent argument. */
typedef struct opdock_value {
    uint32_t tag; /* an opdock_tag */
    uint32_t reserved;
    union {
        int64_t i;
        uint64_t u;
        double f;
        const opdock_tensor *tensor;
        struct opdock_comm *comm;
        const opdock_packed *packed;
    } as;
} opdock_value;

typedef enum opdock_role { OPDOCK_INPUT, OPDOCK_OUTPUT, OPDOCK_OPTION } opdock_role;

/* Bits of a parameter's `traits`. */
enum {
    /* An output that the op writes only in part, and may read. The caller always passes it. */
    OPDOCK_UPDATED = 1,
    /* An optional output that the call's other arguments ask for, and that it must then have.
     * `infer` gives it the type OPDOCK_TYPE_COUNT if it is neither asked for nor passed. */
    OPDOCK_CONDITIONAL = 2,
    /* An input whose values must fit the rest of the call, as ids fit a table. */
    OPDOCK_FITTED = 4,
    /* In Python, this parameter and all after it go by keyword. */
    OPDOCK_KEYWORD = 8
};

/* One parameter of an op. Its plugin owns the strings. */
typedef struct opdock_param {
    uint32_t size;
    uint32_t role; /* an opdock_role */
    const char *name;
    const char *help;
    uint32_t takes;             /* OPDOCK_TAKES of each tag allowed; with ABSENT it is optional */
    uint32_t since;             /* the op's revision that added it */
    opdock_value preset;        /* the default for an absent argument */
    const char *const *choices; /* an enum's names, ending in NULL; "" marks a gap */
    uint32_t in_place;          /* for an output: bit i allows it to be exactly argument i */
    uint64_t traits;
} opdock_param;

/* The dtype and shape of an output. */
typedef struct opdock_shape {
    opdock_type type;
    int32_t ndim;
    int64_t shape[OPDOCK_MAX_RANK];
} opdock_shape;

/* A source of scratch memory on the call's device, ordered on the call's stream: `release` is
 * called as soon as the work is queued. */
typedef struct opdock_allocator {
    uint32_t size;
    void *user;
    void *(*allocate)(void *user, size_t bytes, void *stream); /* 256-byte aligned, or NULL */
    void (*release)(void *user, void *memory, size_t bytes, void *stream);
} opdock_allocator;

typedef void opdock_task(void *argument, int64_t index);

/* A host's thread pool. `run` calls `task` once for each index below `count`, in any order and on
 * any threads, and returns when all are done. */
typedef struct opdock_parallel {
    uint32_t size;
    int32_t threads; /* how many tasks it can run at once */
    void *user;
    void (*run)(void *user, int64_t count, opdock_task *task, void *argument);
} opdock_parallel;

/* The purpose of generated inputs: hard values for checking, or ordinary ones for timing. */
typedef enum opdock_purpose { OPDOCK_FOR_CHECK, OPDOCK_FOR_BENCH } opdock_purpose;

typedef enum opdock_direction { OPDOCK_TO_DEVICE, OPDOCK_TO_HOST } opdock_direction;

/* Work to be timed: queues calls on `stream`, and neither waits nor allocates. */
typedef opdock_status opdock_work(void *user, void *stream);

/* A device's memory, in bytes. */
typedef struct opdock_memory_info {
    uint64_t total;
    uint64_t free;    /* the total, where the device cannot tell */
    uint64_t largest; /* the limit for one allocation */
} opdock_memory_info;

/* Bits of a device's `traits`. */
enum {
    OPDOCK_HOST_MEMORY = 1,   /* the host can read its buffers directly */
    OPDOCK_OPAQUE_BUFFERS = 2 /* `data` is a handle, so only `byte_offset` can move within it */
};

#define OPDOCK_TYPE_NAMES                                                                          \
    "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"

/* These know the types before OPDOCK_TYPE_END. The library's `type_describe` knows all. */
static inline const char *opdock_type_name(opdock_type type) {
    static const char *const names[] = {OPDOCK_TYPE_NAMES, "?", "f8e4m3", "f8e5m2"};
    return names[type];
}

/* Bytes per element. */
static inline int opdock_type_size(opdock_type type) {
    static const uint8_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 0, 1, 1};
    return sizes[type];
}

static inline opdock_dtype opdock_dtype_of(opdock_type type) {
    opdock_dtype dtype = {OPDOCK_DL_FLOAT, (uint8_t)(8 * opdock_type_size(type)), 1};
    if (type == OPDOCK_BOOL)
        dtype.code = OPDOCK_DL_BOOL;
    else if (type <= OPDOCK_I64)
        dtype.code = OPDOCK_DL_INT;
    else if (type <= OPDOCK_U64)
        dtype.code = OPDOCK_DL_UINT;
    else if (type == OPDOCK_BF16)
        dtype.code = OPDOCK_DL_BFLOAT;
    else if (type == OPDOCK_F8E4M3)
        dtype.code = OPDOCK_DL_F8E4M3;
    else if (type == OPDOCK_F8E5M2)
        dtype.code = OPDOCK_DL_F8E5M2;
    return dtype;
}

/* Returns OPDOCK_TYPE_COUNT for a dtype that opdock lacks. */
static inline opdock_type opdock_type_of(opdock_dtype dtype) {
    enum { NO = OPDOCK_TYPE_COUNT };
    static const uint8_t by_code_and_bytes[OPDOCK_DL_F8E5M2 + 1][8] = {
        {OPDOCK_I8, OPDOCK_I16, NO, OPDOCK_I32, NO, NO, NO, OPDOCK_I64},
        {OPDOCK_U8, OPDOCK_U16, NO, OPDOCK_U32, NO, NO, NO, OPDOCK_U64},
        {NO, OPDOCK_F16, NO, OPDOCK_F32, NO, NO, NO, OPDOCK_F64},
        {NO, NO, NO, NO, NO, NO, NO, NO},
        {NO, OPDOCK_BF16, NO, NO, NO, NO, NO, NO},
        {NO, NO, NO, NO, NO, NO, NO, NO},
        {OPDOCK_BOOL, NO, NO, NO, NO, NO, NO, NO},
        {NO, NO, NO, NO, NO, NO, NO, NO},
        {NO, NO, NO, NO, NO, NO, NO, NO},
        {NO, NO, NO, NO, NO, NO, NO, NO},
        {OPDOCK_F8E4M3, NO, NO, NO, NO, NO, NO, NO},
        {NO, NO, NO, NO, NO, NO, NO, NO},
        {OPDOCK_F8E5M2, NO, NO, NO, NO, NO, NO, NO}};
    unsigned more_bits = dtype.bits - 8U; /* bits beyond the first 8 */
    if (dtype.code > OPDOCK_DL_F8E5M2 || dtype.lanes != 1 || (more_bits & ~56U))
        return OPDOCK_TYPE_COUNT;
    return (opdock_type)by_code_and_bytes[dtype.code][more_bits / 8];
}

static inline opdock_value opdock_tagged(opdock_tag tag, int64_t integer) {
    opdock_value value = {(uint32_t)tag, 0, {integer}};
    return value;
}

static inline opdock_value opdock_bool_value(bool truth) {
    return opdock_tagged(OPDOCK_TAG_BOOL, truth);
}

static inline opdock_value opdock_enum_value(int64_t choice) {
    return opdock_tagged(OPDOCK_TAG_ENUM, choice);
}

static inline opdock_value opdock_int_value(int64_t integer) {
    return opdock_tagged(OPDOCK_TAG_INT, integer);
}

static inline opdock_value opdock_float_value(double number) {
    opdock_value value = opdock_tagged(OPDOCK_TAG_FLOAT, 0);
    value.as.f = number;
    return value;
}

/* NULL gives an absent argument. */
static inline opdock_value opdock_tensor_value(const opdock_tensor *tensor) {
    opdock_value value = opdock_tagged(tensor ? OPDOCK_TAG_TENSOR : OPDOCK_TAG_ABSENT, 0);
    value.as.tensor = tensor;
    return value;
}

/* NULL gives an absent argument. */
static inline opdock_value opdock_packed_value(const opdock_packed *packed) {
    opdock_value value = opdock_tagged(packed ? OPDOCK_TAG_PACKED : OPDOCK_TAG_ABSENT, 0);
    value.as.packed = packed;
    return value;
}

static inline opdock_value opdock_comm_value(struct opdock_comm *comm) {
    opdock_value value = opdock_tagged(OPDOCK_TAG_COMM, 0);
    value.as.comm = comm;
    return value;
}

#endif
