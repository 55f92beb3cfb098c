/* The API for plugins.
 *
 * A plugin exports opdock_plugin_entry and never links libopdock. Its tables are arrays of pointers
 * that end in NULL; they and their strings must last as long as the process. Fields are required
 * unless marked optional. docs/rules.md numbers the rules that a plugin must keep. */
#ifndef OPDOCK_PLUGIN_H
#define OPDOCK_PLUGIN_H

#include <opdock/types.h>

#define OPDOCK_MAX_FLAGS 32
#define OPDOCK_MAX_CLASSES 1024
#define OPDOCK_GATHER_BYTES 500
#define OPDOCK_MAX_DEPTH 8          /* of calls that implementations make within a call */
#define OPDOCK_STEPS_PRIORITY (-10) /* that of composite/steps */

struct opdock_job;

/* The engine's services, valid while a context that uses the plugin is open. */
typedef struct opdock_host {
    uint32_t size;
    uint32_t abi;
    /* Records this thread's message and returns `status`. Call it before returning any error. */
    opdock_status (*fail)(opdock_status status, const char *format, ...)
        __attribute__((format(printf, 2, 3)));

    /* The rest came with ABI 1.1. */

    /* Returns NULL for a number that is no type. */
    const opdock_type_info *(*type_describe)(opdock_type type);
    /* Routes a call of the op `calls[callee]` on the job's device and stream. In `run` it queues
     * the call, which may overwrite the job's `scratch`. In `accepts` and `describe` it only plans
     * the call, and the engine adds the scratch that it needs. So both must make the same calls. It
     * fails with OPDOCK_ERROR_UNSUPPORTED if no implementation takes the call. */
    opdock_status (*call)(const struct opdock_job *job, uint32_t callee, const opdock_value *args,
                          uint32_t count);
    /* Describes a new contiguous tensor, which lasts until `run` returns and is 256-byte aligned.
     * `shape` must last as long. `accepts` must ask for the same ones, and gets NULL `data`. */
    opdock_status (*temporary)(const struct opdock_job *job, opdock_type type, int32_t ndim,
                               const int64_t *shape, opdock_tensor *tensor);
} opdock_host;

/* A validated argument. The fields after `value` describe a tensor, or the bytes of a packed weight
 * as a u8 tensor. On a device with opaque buffers, `first` is an offset from the `start` that the
 * driver's `locate` gave, or from 0. In a plan, a buffer may be a placeholder: it is aligned and
 * aliased as in the real call, and must not be read. */
typedef struct opdock_arg {
    opdock_value value;
    char *first;            /* data + byte_offset */
    const int64_t *shape;   /* never NULL */
    const int64_t *strides; /* in elements; never NULL */
    int64_t count;          /* number of elements */
    int32_t ndim;
    opdock_type type;
    uint32_t dense; /* row-major with no gaps */
    uint32_t reserved;
} opdock_arg;

/* The ranks of a collective, which is an op with a parameter that takes only OPDOCK_TAG_COMM. */
typedef struct opdock_group {
    uint32_t size;
    int32_t rank, ranks;
    double timeout;                /* seconds to wait for another rank */
    uint64_t workspace_bytes;      /* a transport's memory limit; the same on every rank */
    const opdock_arg *const *args; /* each rank's arguments, in `reference` and `verify` only */
} opdock_group;

/* One call, as ops and implementations see it. Valid until the function that got it returns. An
 * op's functions get only `host`, the arguments and `group`. */
typedef struct opdock_job {
    uint32_t size;
    uint32_t arg_count; /* may be lower than expected, if the op is older than the plugin */
    const opdock_arg *args;
    const opdock_host *host;
    const void *data;   /* the implementation's `data`, or in an op's function the op's */
    void *state;        /* from the plugin's `attach` */
    const void *native; /* the kind's handles: see opdock/cpu.h, cuda.h and opencl.h */
    void *stream;
    const int64_t *flags;            /* the plugin's flag values, in its table's order */
    const int64_t *driver_flags;     /* the flag values of the driver's plugin */
    const opdock_parallel *parallel; /* the host's thread pool or NULL, for the driver */
    void *scratch;                   /* of the size that `accepts` asked for */
    const opdock_group *group;       /* NULL unless the op is a collective */
    void *link;  /* from the transport's `open`; NULL in a plan that has no communicator */
    void *frame; /* the engine's, for `call` and `temporary` */
} opdock_job;

/* ---- Flags ---- */

typedef enum opdock_flag_type {
    OPDOCK_FLAG_INT,
    OPDOCK_FLAG_BOOL,
    OPDOCK_FLAG_ENUM /* its value indexes `choices` */
} opdock_flag_type;

/* A list of strings that ends in NULL, for a table in C. */
#define OPDOCK_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A tuning value, known to users as "plugin.name". It changes speed, never an op's contract. */
typedef struct opdock_flag {
    uint32_t size;
    uint32_t type; /* an opdock_flag_type */
    const char *name;
    const char *help;
    int64_t preset;
    int64_t min, max;           /* of an integer */
    const char *const *choices; /* of an enum, ending in NULL */

    /* Optional, for `opdock tune`; both end in NULL. `tries` lists the values to time, as a user
     * writes them. The default is every choice, or 1/4 to 4 times an integer's `preset`. */
    const char *const *tries;
    const char *const *readers; /* the ops or implementations it affects; NULL means all */
} opdock_flag;

/* ---- Ops ---- */

/* Calls are routed by the type of their first tensor and by their class. Before `infer`, the engine
 * has checked each argument's tag, and each tensor on its own and against `types`; after it, it
 * checks the outputs' dtypes, shapes and overlaps. */
typedef struct opdock_op_def {
    uint32_t size;
    uint32_t class_count; /* 0 means 1 */
    const char *name;     /* a vendor's is "plugin.name", even in another plugin's copy of it */
    const char *help;
    const opdock_param *const *params;
    const void *data;

    /* Validates the call and describes each output in order. Output arguments may be absent. */
    opdock_status (*infer)(const opdock_job *job, opdock_shape *outputs);
    /* Optional: the call's class, below `class_count`. */
    uint32_t (*classify)(const opdock_job *job);
    /* Writes the arguments of a typical case for the given class and dtype. */
    void (*typical)(uint32_t class_index, const char *dtype, char *text, size_t capacity);
    /* Optional: the op revision that added the newest enum value or dtype that the call uses. */
    uint32_t (*revision)(const opdock_job *job);

    /* Optional, for `opdock check` and `opdock bench`. The SDK has ready-made ones. */
    const char *cases;
    opdock_status (*reference)(const opdock_job *job); /* on host memory */
    void (*fill)(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count);
    /* Compares the output `got` with argument `param` of the reference's job. */
    opdock_status (*verify)(const opdock_job *expected, uint32_t param, const opdock_arg *got);
    /* Counts the bytes moved. By default, each distinct element of each tensor counts once. */
    void (*traffic)(const opdock_job *job, uint64_t *read, uint64_t *written);

    /* The rest came with ABI 1.1, and is optional. */

    /* OPDOCK_TYPE_BIT of each type that its tensors may have. 0 means OPDOCK_BASIC_TYPES. */
    uint64_t types;
    /* Counts the multiplications and additions, and gives the type of what is multiplied. */
    uint64_t (*arithmetic)(const opdock_job *job, opdock_type *type);
    /* Replaces `fill` for the inputs that are OPDOCK_FITTED, and writes their whole buffer, from
     * its lowest address. The job's tensors have no data. */
    void (*fill_fitted)(const opdock_job *job, uint32_t param, opdock_purpose purpose,
                        uint64_t seed, void *elements, int64_t count);

    /* A pair. `steps` computes the op by the host's `call` and `temporary`, and is the
     * implementation composite/steps on every device. It fails with OPDOCK_ERROR_UNSUPPORTED if
     * nothing is simpler than this call. `calls` names the ops that it uses, and ends in NULL. */
    opdock_status (*steps)(const opdock_job *job);
    const char *const *calls;

    /* A pair, for an op whose only output is packed. `infer` describes the bytes of the reference's
     * layout, as u8[bytes]. `describe_packed` then sets `ndim`, `shape` and `encoding`.
     * `typical_reader` writes a whole case that reads the result, with `origin` in the result's
     * place. The first candidate of that case's route that has a suitable format gives the format.
     */
    void (*describe_packed)(const opdock_job *job, opdock_packed *packed);
    void (*typical_reader)(const opdock_job *job, const char *origin, char *text, size_t capacity);
} opdock_op_def;

/* ---- Implementations ---- */

/* Lets the ranks exchange data while a transport opens. */
typedef struct opdock_setup {
    uint32_t size;
    /* Gathers `bytes`, at most OPDOCK_GATHER_BYTES, in rank order; with 0 it is a barrier. It fails
     * if another rank's `open` has failed, so a rank may give up at any point. */
    opdock_status (*all_gather)(const struct opdock_setup *setup, const void *mine, size_t bytes,
                                void *all);
} opdock_setup;

/* The state that implementations of collectives share on one communicator. It is kept only if it
 * opens on every rank. The device is current in every function but `check`. */
typedef struct opdock_transport {
    uint32_t size;
    uint32_t standby; /* open only if some route ranks it above every open transport */
    const char *name;
    /* The job has no arguments, and its `group` lasts until `close`. */
    opdock_status (*open)(const opdock_job *job, const opdock_setup *setup, void **link);
    /* Fails if an earlier call has failed. It runs before every call, so it must be quick. */
    opdock_status (*check)(void *link);
    /* Ends the waits of this rank, and of the others if it can. Any thread may call it. */
    void (*abort)(void *link);
    void (*close)(void *link);
} opdock_transport;

/* A layout of packed weights, known to users as "plugin/name". A plugin's implementations may share
 * one. Among them must be one that packs it and one that unpacks it. */
typedef struct opdock_format {
    uint32_t size;
    const char *name;
    /* Sets the size from the shape and the encoding alone. Returns NULL, or as a constant string
     * why the format cannot hold the weight. */
    const char *(*measure)(const opdock_packed *packed, int64_t *bytes);
} opdock_format;

/* One way to run one op on one kind of device, known to users as "plugin/name". `available` and
 * `accepts` return NULL for yes, or the reason as a constant string. */
typedef struct opdock_impl {
    uint32_t size;
    uint32_t revision; /* the op revision it was written for; newer calls skip it */
    const char *name;
    const char *op;
    const char *kind;
    const void *data;

    /* Optional: says why it cannot run on this device at all. Called at load, without arguments. */
    const char *(*available)(const opdock_job *job);
    /* A higher priority is tried first. opdock's own implementations use 0 to 100. */
    int32_t fixed_priority;
    /* Optional, replacing `fixed_priority`. Called at load with a typical call of each dtype and
     * class, whose tensors have no data. Each such call costs about a microsecond. */
    int32_t (*priority)(const opdock_job *job);
    /* Optional: says why it cannot run this call correctly, and sets the scratch size, if any. */
    const char *(*accepts)(const opdock_job *job, size_t *scratch_bytes);
    /* Queues the work. Not called when every output is empty, unless the op is a collective. */
    opdock_status (*run)(const opdock_job *job);
    /* Optional: describes in one line how it would run the call. */
    void (*describe)(const opdock_job *job, char *text, size_t capacity);
    /* Optional: draws how it would run the call, as SVG. Returns the full length, as snprintf does,
     * or 0 if there is no picture for this call. */
    size_t (*draw)(const opdock_job *job, char *svg, size_t capacity);
    /* Optional, for a collective. So that all ranks choose alike, `accepts` must then depend only
     * on dtypes, shapes and the group's sizes. */
    const opdock_transport *transport;

    /* The rest came with ABI 1.1, and is optional. */

    /* OPDOCK_TYPE_BIT of each type that it takes. A call that has a tensor of any other type skips
     * it. 0 means OPDOCK_BASIC_TYPES. */
    uint64_t types;
    /* A call that has a packed argument in any other format skips it. */
    const opdock_format *format;
    /* The ops that it passes to the host's `call`, ending in NULL. */
    const char *const *calls;
} opdock_impl;

/* ---- Devices ---- */

/* What a driver's `open` fills in. */
typedef struct opdock_opened {
    uint32_t size;
    void *state;        /* passed to the driver's other functions */
    const void *native; /* passed to every plugin that serves the device */
    const char *model;  /* valid until `close` */
    uint64_t cache_bytes;
} opdock_opened;

/* The location of an opaque buffer. Two buffers can overlap only if they share a `space`. */
typedef struct opdock_span {
    const void *space;
    uint64_t start, bytes;
} opdock_span;

/* The memory, streams and events of one kind of device, with the meanings that opdock.h gives. */
typedef struct opdock_driver {
    uint32_t size;
    uint32_t traits;
    const char *kind;
    int32_t dlpack_type;

    /* Counts the devices, or fails with the reason if the machine has none. */
    opdock_status (*count)(const opdock_host *host, int32_t *count);
    opdock_status (*open)(const opdock_host *host, int32_t index, opdock_opened *opened);
    void (*close)(void *state); /* optional */
    opdock_status (*allocate)(void *state, size_t bytes, void **memory);
    opdock_status (*release)(void *state, void *memory);
    opdock_status (*transfer)(void *state, opdock_direction direction, void *memory, size_t offset,
                              void *host, size_t bytes, void *stream);
    opdock_status (*synchronize)(void *state, void *stream);

    /* Optional pairs. `enter` makes the device current and `leave` restores the previous one. The
     * engine calls them around `attach`, `run`, and every function here that takes a state, except
     * `close` and `locate`. */
    opdock_status (*enter)(void *state, intptr_t *previous);
    void (*leave)(void *state, intptr_t previous);
    opdock_status (*stream_create)(void *state, void **stream);
    opdock_status (*stream_destroy)(void *state, void *stream);
    /* Stream-ordered scratch memory. Without these, scratch costs an allocation and a wait. */
    opdock_status (*scratch_acquire)(void *state, size_t bytes, void *stream, void **memory);
    opdock_status (*scratch_release)(void *state, void *memory, void *stream);
    const char *const *ceilings;
    opdock_status (*ceiling)(const opdock_job *job, uint32_t which, void *memory, uint64_t read,
                             uint64_t written);

    /* Optional. Without it, work is timed by the host's clock. */
    opdock_status (*measure)(void *state, opdock_work *work, void *user, double *seconds);

    /* Optional, all four or none. Without them, recording an event waits for the stream. */
    opdock_status (*event_record)(void *state, void *stream, void **event);
    opdock_status (*event_follow)(void *state, void *event, void *stream);
    opdock_status (*event_wait)(void *state, void *event);
    opdock_status (*event_destroy)(void *state, void *event);

    /* Optional, for opaque buffers. With it the engine refuses a tensor that leaves its buffer, and
     * sees an overlap between two handles. */
    opdock_status (*locate)(void *state, void *memory, opdock_span *span);

    /* The rest came with ABI 1.1, and is optional. */

    opdock_status (*arithmetic_ceiling)(const opdock_job *job, opdock_type type,
                                        uint64_t operations);
    opdock_status (*memory_describe)(void *state, opdock_memory_info *info);
    /* All four or none. */
    opdock_status (*capture_begin)(void *state, void *stream);
    opdock_status (*capture_end)(void *state, void *stream, void **graph);
    opdock_status (*graph_launch)(void *state, void *graph, void *stream);
    opdock_status (*graph_destroy)(void *state, void *graph);
} opdock_driver;

/* ---- The plugin ---- */

typedef struct opdock_plugin {
    uint32_t size;
    uint32_t abi;     /* OPDOCK_ABI */
    const char *name; /* as in the manifest */

    /* All optional. */
    const opdock_driver *const *drivers;
    const opdock_op_def *const *ops;
    const opdock_impl *const *impls;
    const opdock_flag *const *flags;
    /* Makes the plugin's state for a device of a kind that it provides, or declines by failing. */
    opdock_status (*attach)(const opdock_host *host, const char *kind, const void *native,
                            void **state);
    void (*detach)(void *state);
    /* A pair, for the plugin that a config's `trace` names. The calling thread runs them before and
     * after each call on any device. The name lasts as long as the context. */
    void (*range_begin)(const char *name);
    void (*range_end)(void);
} opdock_plugin;

/* Called once by each context that loads the plugin. OPDOCK_ERROR_UNSUPPORTED declines this
 * machine; any other error marks the plugin as broken. */
OPDOCK_EXPORT opdock_status opdock_plugin_entry(const opdock_host *host,
                                                const opdock_plugin **plugin);

#endif
