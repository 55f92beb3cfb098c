/* The plugin's side of opdock.
 *
 * A plugin exports opdock_plugin_entry and never links libopdock. Its tables are arrays of pointers
 * that end in NULL; they and their strings must last as long as the process. Slots are required
 * unless marked optional. docs/rules.md numbers the rules that a plugin must keep. */
#ifndef OPDOCK_PLUGIN_H
#define OPDOCK_PLUGIN_H

#include <opdock/types.h>

#define OPDOCK_MAX_FLAGS 32
#define OPDOCK_MAX_CLASSES 1024
#define OPDOCK_GATHER_BYTES 500

/* The engine's services, valid while a context that uses the plugin is open. */
typedef struct opdock_host {
    uint32_t size;
    uint32_t abi;
    /* Records this thread's message and returns `status`. Call it before returning any error. */
    opdock_status (*fail)(opdock_status status, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
} opdock_host;

/* A validated argument. The fields after `value` describe a tensor. On a device with opaque
 * buffers, `first` is no address: it counts from the `start` that the driver's `locate` gave, or
 * from 0. In a plan, a buffer may be made up: it is aligned and aliased as in the call, and must
 * not be read. */
typedef struct opdock_arg {
    opdock_value value;
    char *first;            /* data + byte_offset */
    const int64_t *shape;   /* never NULL */
    const int64_t *strides; /* in elements; never NULL */
    int64_t count;          /* of elements */
    int32_t ndim;
    opdock_type type;
    uint32_t dense; /* row-major with no gaps */
    uint32_t reserved;
} opdock_arg;

/* The ranks of a collective: an op that has a parameter which takes OPDOCK_TAG_COMM alone. */
typedef struct opdock_group {
    uint32_t size;
    int32_t rank, ranks;
    double timeout;                /* the most seconds to wait for another rank */
    uint64_t workspace_bytes;      /* the most that a transport may hold; the same on every rank */
    const opdock_arg *const *args; /* of each rank, for `reference` and `verify` alone */
} opdock_group;

/* One call, as ops and implementations see it. Valid until the function that got it returns. An
 * op's functions get only `host`, the arguments and `group`. */
typedef struct opdock_job {
    uint32_t size;
    uint32_t arg_count; /* fewer than you know of, if the op is older than your plugin */
    const opdock_arg *args;
    const opdock_host *host;
    const void *data;   /* the implementation's `data`, or in an op's function the op's */
    void *state;        /* from the plugin's `attach` */
    const void *native; /* the kind's handles: see opdock/cpu.h, cuda.h and opencl.h */
    void *stream;
    const int64_t *flags;            /* the plugin's, in the order of its table */
    const int64_t *driver_flags;     /* those of the plugin that drives the device */
    const opdock_parallel *parallel; /* the host's pool or NULL, for the driver to lend */
    void *scratch;                   /* as much as `accepts` asked for */
    const opdock_group *group;       /* NULL unless the op is a collective */
    void *link; /* from the transport's `open`; NULL in a plan that has no communicator */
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

    /* Optional, for `opdock tune`; both end in NULL. The values worth timing, as a user writes
     * them; without it, every choice, or from a quarter to four times an integer's default. */
    const char *const *tries;
    const char *const *readers; /* the ops or implementations that it matters to; without it, all */
} opdock_flag;

/* ---- Ops ---- */

/* Calls are routed by the type of their first tensor and by their class. Before `infer`, the engine
 * has checked each argument's tag and each tensor on its own; after it, it checks the outputs'
 * dtypes, shapes and overlaps. */
typedef struct opdock_op_def {
    uint32_t size;
    uint32_t class_count; /* 0 means 1 */
    const char *name;     /* a vendor's is "plugin.name" */
    const char *help;
    const opdock_param *const *params;
    const void *data;

    /* Validates, and describes each output in order. Output arguments may be absent. */
    opdock_status (*infer)(const opdock_job *job, opdock_shape *outputs);
    /* Optional: the call's class, below `class_count`. */
    uint32_t (*classify)(const opdock_job *job);
    /* Writes the arguments of a case that is typical of the class, for the dtype so named. */
    void (*typical)(uint32_t class_index, const char *dtype, char *text, size_t capacity);
    /* Optional: the revision that brought the newest enum value or dtype that the call uses. */
    uint32_t (*revision)(const opdock_job *job);

    /* Optional, for `opdock check` and `opdock bench`. The SDK has ready-made ones. */
    const char *cases;
    opdock_status (*reference)(const opdock_job *job); /* on host memory */
    void (*fill)(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count);
    /* Judges the output `got` against argument `param` of the reference's job. */
    opdock_status (*verify)(const opdock_job *expected, uint32_t param, const opdock_arg *got);
    /* Without it, each distinct element of each tensor counts once. */
    void (*traffic)(const opdock_job *job, uint64_t *read, uint64_t *written);
} opdock_op_def;

/* ---- Implementations ---- */

/* What the ranks have while a transport opens. */
typedef struct opdock_setup {
    uint32_t size;
    /* Gives every rank's `bytes`, at most OPDOCK_GATHER_BYTES, in rank order. With none it is a
     * barrier. It fails if another rank's `open` has, so a rank may give up at any point. */
    opdock_status (*all_gather)(const struct opdock_setup *setup, const void *mine, size_t bytes,
                                void *all);
} opdock_setup;

/* What implementations of collectives share on one communicator. It is kept if it opens on every
 * rank. The device is current in all but `check`. */
typedef struct opdock_transport {
    uint32_t size;
    uint32_t standby; /* opened only if a route has it before all that are open */
    const char *name;
    /* The job has no arguments, and its `group` lasts until `close`. */
    opdock_status (*open)(const opdock_job *job, const opdock_setup *setup, void **link);
    /* Fails if a call has. Asked before every call, so it must be quick. */
    opdock_status (*check)(void *link);
    /* From any thread: ends the waits of this rank, and of the others if it can. */
    void (*abort)(void *link);
    void (*close)(void *link);
} opdock_transport;

/* One way to run one op on one kind of device, known to users as "plugin/name". A reason is a
 * constant string; NULL means yes. */
typedef struct opdock_impl {
    uint32_t size;
    uint32_t revision; /* of the op as this was written; calls that need a later one skip it */
    const char *name;
    const char *op;
    const char *kind;
    const void *data;

    /* Optional: why it cannot run on this device at all. Asked at load, with no arguments. */
    const char *(*available)(const opdock_job *job);
    /* Higher goes first; opdock's own stay within 0 to 100. */
    int32_t fixed_priority;
    /* Optional, in place of that. Asked at load with a typical call of each dtype and class, whose
     * tensors have no data; each costs about a microsecond. */
    int32_t (*priority)(const opdock_job *job);
    /* Optional: why it would not be correct for this call; and the scratch needed, if any. */
    const char *(*accepts)(const opdock_job *job, size_t *scratch_bytes);
    /* Queues the work. Not called when every output is empty, unless the op is a collective. */
    opdock_status (*run)(const opdock_job *job);
    /* Optional: one line on how it would run the call. */
    void (*describe)(const opdock_job *job, char *text, size_t capacity);
    /* Optional: the same as an SVG picture. As with snprintf, returns the length of all of it; or 0
     * if there is none for this call. */
    size_t (*draw)(const opdock_job *job, char *svg, size_t capacity);
    /* Optional, for a collective. So that all ranks choose alike, `accepts` must then go by dtypes,
     * shapes and the group's sizes alone. */
    const opdock_transport *transport;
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

/* Where an opaque buffer lies. Two can overlap only if they are in one `space`. */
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

    /* Fails, with the reason, where the machine has none. */
    opdock_status (*count)(const opdock_host *host, int32_t *count);
    opdock_status (*open)(const opdock_host *host, int32_t index, opdock_opened *opened);
    void (*close)(void *state); /* optional */
    opdock_status (*allocate)(void *state, size_t bytes, void **memory);
    opdock_status (*release)(void *state, void *memory);
    opdock_status (*transfer)(void *state, opdock_direction direction, void *memory, size_t offset,
                              void *host, size_t bytes, void *stream);
    opdock_status (*synchronize)(void *state, void *stream);

    /* Optional pairs. The engine wraps `enter` and `leave`, which make the device current and
     * restore what was, around `attach`, `run`, and all here that takes a state but `close`
     * and `locate`. */
    opdock_status (*enter)(void *state, intptr_t *previous);
    void (*leave)(void *state, intptr_t previous);
    opdock_status (*stream_create)(void *state, void **stream);
    opdock_status (*stream_destroy)(void *state, void *stream);
    /* Ordered on the stream. Without them, scratch costs an allocation and a wait. */
    opdock_status (*scratch_acquire)(void *state, size_t bytes, void *stream, void **memory);
    opdock_status (*scratch_release)(void *state, void *memory, void *stream);
    const char *const *ceilings;
    opdock_status (*ceiling)(const opdock_job *job, uint32_t which, void *memory, uint64_t read,
                             uint64_t written);

    /* Optional. Without it, work is timed by the host's clock. */
    opdock_status (*measure)(void *state, opdock_work *work, void *user, double *seconds);

    /* Optional, all four or none. Without them, to record an event is to wait for the stream. */
    opdock_status (*event_record)(void *state, void *stream, void **event);
    opdock_status (*event_follow)(void *state, void *event, void *stream);
    opdock_status (*event_wait)(void *state, void *event);
    opdock_status (*event_destroy)(void *state, void *event);

    /* Optional, for opaque buffers. With it the engine refuses a tensor that leaves its buffer, and
     * sees an overlap between two handles. */
    opdock_status (*locate)(void *state, void *memory, opdock_span *span);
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
    /* A pair, for the plugin that a config's `trace` names: the calling thread's marks around each
     * call on any device. The name lasts as long as the context. */
    void (*range_begin)(const char *name);
    void (*range_end)(void);
} opdock_plugin;

/* Called once by each context that loads the plugin. OPDOCK_ERROR_UNSUPPORTED declines this
 * machine; any other error marks the plugin as broken. */
OPDOCK_EXPORT opdock_status opdock_plugin_entry(const opdock_host *host,
                                                const opdock_plugin **plugin);

#endif
