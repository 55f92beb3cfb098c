/* The API for hosts.
 *
 * Link libopdock and call these functions, or dlopen it and reach them all through opdock_get_api.
 * All are thread-safe, but an object must not be closed while another thread uses it. Output
 * parameters are written only on success. */
#ifndef OPDOCK_OPDOCK_H
#define OPDOCK_OPDOCK_H

#include <opdock/types.h>

typedef struct opdock_context opdock_context;
typedef struct opdock_device opdock_device; /* owned by its context */
typedef struct opdock_op opdock_op;         /* owned by its context */
typedef struct opdock_scope opdock_scope;
typedef struct opdock_comm opdock_comm;

/* The message of this thread's last failure, valid until its next call into opdock. */
OPDOCK_EXPORT const char *opdock_last_error(void);
/* The library's release, such as "0.1.0". */
OPDOCK_EXPORT const char *opdock_version(void);
/* Describes any type that the library knows, all of which are below 64. Returns NULL otherwise. */
OPDOCK_EXPORT const opdock_type_info *opdock_type_describe(opdock_type type);

/* ---- Contexts ---- */

/* Reads the config file and the manifests. A NULL path means $OPDOCK_CONFIG, or else no config. */
OPDOCK_EXPORT opdock_status opdock_open(const char *config_path, opdock_context **context);
/* Closes the context and its devices. Plugin code stays mapped. */
OPDOCK_EXPORT void opdock_close(opdock_context *context);
/* Loads every plugin, opens every device and describes them, with ops and flags, in JSON. */
OPDOCK_EXPORT opdock_status opdock_list(opdock_context *context, char **json);
/* Reports in JSON how many calls each route of each open device has had so far. */
OPDOCK_EXPORT opdock_status opdock_counts(opdock_context *context, char **json);
/* Validates a profile, and returns its contents as JSON with the file's own keys. */
OPDOCK_EXPORT opdock_status opdock_profile_read(const char *path, char **json);
/* Frees any JSON or SVG that this library returned. */
OPDOCK_EXPORT void opdock_text_free(char *text);

/* ---- Devices ---- */

/* Describes a device. The strings last as long as the context. */
typedef struct opdock_device_info {
    uint32_t size;
    uint32_t traits;
    const char *name; /* "cuda:0" */
    const char *kind; /* "cuda" */
    const char *model;
    opdock_place place;          /* the `device` field of tensors on this device */
    uint64_t cache_bytes;        /* the size a benchmark's inputs must exceed, or 0 */
    const char *const *ceilings; /* names of its bare bandwidth loops, ending in NULL */
} opdock_device_info;

/* Opens a device such as "cpu" or "cuda:1", or the config's default if `name` is NULL. This loads
 * the plugins for its kind and builds the routes. Opening it again returns the same handle. */
OPDOCK_EXPORT opdock_status opdock_device_open(opdock_context *context, const char *name,
                                               opdock_device **device);
OPDOCK_EXPORT const opdock_device_info *opdock_device_describe(const opdock_device *device);
/* Opens every device, as opdock_list does. Counts them all, and writes the first `capacity`. */
OPDOCK_EXPORT opdock_status opdock_devices(opdock_context *context, opdock_device **devices,
                                           uint32_t capacity, uint32_t *count);
/* Fails with OPDOCK_ERROR_UNSUPPORTED if the driver does not say. */
OPDOCK_EXPORT opdock_status opdock_memory_describe(opdock_device *device, opdock_memory_info *info);

/* Memory and streams, for hosts that link no vendor SDK. Memory is 256-byte aligned. A NULL stream
 * is the device's default, and is what a device without streams creates. */
OPDOCK_EXPORT opdock_status opdock_allocate(opdock_device *device, size_t bytes, void **memory);
OPDOCK_EXPORT opdock_status opdock_release(opdock_device *device, void *memory);
/* Copies between `host` and `memory + offset` after the stream's earlier work, and waits. */
OPDOCK_EXPORT opdock_status opdock_transfer(opdock_device *device, opdock_direction direction,
                                            void *memory, size_t offset, void *host, size_t bytes,
                                            void *stream);
OPDOCK_EXPORT opdock_status opdock_synchronize(opdock_device *device, void *stream);
OPDOCK_EXPORT opdock_status opdock_stream_create(opdock_device *device, void **stream);
OPDOCK_EXPORT opdock_status opdock_stream_destroy(opdock_device *device, void *stream);

/* An event marks the end of the work queued on a stream so far. It is the device's native event
 * type. On a device without events it is NULL, and recording waits for the stream. */
OPDOCK_EXPORT opdock_status opdock_event_record(opdock_device *device, void *stream, void **event);
/* Makes the stream's later work start after the event. The host does not wait. */
OPDOCK_EXPORT opdock_status opdock_event_follow(opdock_device *device, void *event, void *stream);
OPDOCK_EXPORT opdock_status opdock_event_wait(opdock_device *device, void *event);
/* Destroys an event, which need not have completed yet. */
OPDOCK_EXPORT opdock_status opdock_event_destroy(opdock_device *device, void *event);

/* Between these two, this thread's calls on a stream that it created do not run, and become a
 * graph, which repeats them on the same addresses. Beginning fails with OPDOCK_ERROR_UNSUPPORTED on
 * a device without graphs. A capture must be ended, even after one of its calls has failed. */
OPDOCK_EXPORT opdock_status opdock_capture_begin(opdock_device *device, void *stream);
OPDOCK_EXPORT opdock_status opdock_capture_end(opdock_device *device, void *stream, void **graph);
OPDOCK_EXPORT opdock_status opdock_graph_launch(opdock_device *device, void *graph, void *stream);
/* Destroys a graph, which need not have completed yet. */
OPDOCK_EXPORT opdock_status opdock_graph_destroy(opdock_device *device, void *graph);

/* ---- Ops and calls ---- */

typedef struct opdock_op_info {
    uint32_t size;
    uint32_t param_count;
    const char *name;
    const char *help;
    const opdock_param *const *params;
    const char *cases; /* the text of its case list */
    uint32_t class_count;
    /* Writes the arguments of a typical case for the given class and dtype. If no call has that
     * class and dtype, the case does not parse. */
    void (*typical)(uint32_t class_index, const char *dtype, char *text, size_t capacity);
    uint64_t types; /* OPDOCK_TYPE_BIT of each type that it takes. Pass no other to `typical` */
} opdock_op_info;

/* Finds an op by name. The handle works on every device of the context. */
OPDOCK_EXPORT opdock_status opdock_op_find(opdock_context *context, const char *name,
                                           const opdock_op **op);
OPDOCK_EXPORT const opdock_op_info *opdock_op_describe(const opdock_op *op);

/* Creates immutable overrides to pass with calls. `flags` is "a.b=1,c.d=2". `impl` limits calls to
 * "plugin/name", "plugin", or "reference" for the op's reference. Either may be NULL. */
OPDOCK_EXPORT opdock_status opdock_scope_create(opdock_context *context, const char *flags,
                                                const char *impl, opdock_scope **scope);
OPDOCK_EXPORT void opdock_scope_destroy(opdock_scope *scope);

/* The host's resources for one call. Scratch memory comes from `workspace` if set, which must then
 * be large enough; otherwise from `allocator`; otherwise from the device. */
typedef struct opdock_options {
    uint32_t size;
    void *stream; /* native: a cudaStream_t on cuda, a cl_command_queue on xpu */
    const opdock_scope *scope;
    void *workspace; /* 256-byte aligned, or an opaque buffer */
    size_t workspace_bytes;
    const opdock_allocator *allocator;
    const opdock_parallel *parallel;
} opdock_options;

/* Queues the op on the stream. `args` follow the op's parameters, outputs included; those past
 * `count` are absent. `options` may be NULL. Outputs are untouched if validation fails. */
OPDOCK_EXPORT opdock_status opdock_call(opdock_device *device, const opdock_op *op,
                                        const opdock_value *args, uint32_t count,
                                        const opdock_options *options);

typedef struct opdock_plan {
    uint32_t size;         /* set by the caller */
    uint32_t output_count; /* up to the last that is made */
    const char *impl;      /* lasts as long as the context */
    size_t scratch_bytes;
    opdock_shape outputs[OPDOCK_MAX_OUTPUTS]; /* one that is not made has OPDOCK_TYPE_COUNT */
    opdock_packed packed; /* set if the output is packed. `outputs` then gives its bytes, as u8 */
} opdock_plan;

/* Reports what opdock_call would do. An absent output means a new contiguous one, and a tensor with
 * NULL `data` means a fresh buffer on the device. To query an in-place call, pass the input's own
 * opdock_tensor as the output. An integer in place of a communicator gives the number of ranks, and
 * an absent communicator means 2 ranks. For an absent packed output, routing chooses the format, or
 * the scope does by naming an implementation that reads one. A packed input that has no format yet
 * is taken to have that of each candidate in turn. */
OPDOCK_EXPORT opdock_status opdock_query(opdock_device *device, const opdock_op *op,
                                         const opdock_value *args, uint32_t count,
                                         const opdock_options *options, opdock_plan *plan);
/* Like opdock_query, but in JSON with reasons. It succeeds even if no implementation accepts. */
OPDOCK_EXPORT opdock_status opdock_explain(opdock_device *device, const opdock_op *op,
                                           const opdock_value *args, uint32_t count,
                                           const opdock_options *options, char **json);
/* Draws the plan as SVG. Returns OPDOCK_ERROR_UNSUPPORTED if the implementation cannot draw it. */
OPDOCK_EXPORT opdock_status opdock_draw(opdock_device *device, const opdock_op *op,
                                        const opdock_value *args, uint32_t count,
                                        const opdock_options *options, char **svg);

/* ---- Communicators: the ranks of a collective ---- */

typedef struct opdock_comm_options {
    uint32_t size;
    int32_t rank, ranks;
    uint32_t open_all; /* also open standby and excluded transports, for scopes to use */
    /* Writes every rank's `bytes` to `all`, in rank order. Used during creation only. */
    opdock_status (*all_gather)(void *user, const void *mine, size_t bytes, void *all);
    void *user;
    double timeout;           /* seconds to wait for a rank; 0 means 60 */
    uint64_t workspace_bytes; /* the same on every rank; 0 means 64 MiB */
} opdock_comm_options;

/* Creates a communicator. Every rank must call this, and it succeeds on all or on none. The ranks
 * must then make the same calls in the same order, each on one stream at a time. With several
 * ranks, a failed or refused call fails the communicator on all of them. On the cpu, a call that
 * waits long for a rank periodically runs an empty task on the options' `parallel`, if that has one
 * thread, so that the host can handle signals and abort. */
OPDOCK_EXPORT opdock_status opdock_comm_create(opdock_device *device,
                                               const opdock_comm_options *options,
                                               opdock_comm **comm);
/* Returns the communicator's first failure, as later calls do too, without waiting for any call. */
OPDOCK_EXPORT opdock_status opdock_comm_check(opdock_comm *comm);
/* Fails the communicator, which releases the waiting calls on this rank and on the others. */
OPDOCK_EXPORT void opdock_comm_abort(opdock_comm *comm);
/* Waits for this rank's queued calls and frees the communicator. Call it before opdock_close. */
OPDOCK_EXPORT void opdock_comm_destroy(opdock_comm *comm);

/* ---- Cases: calls written as text ---- */

/* Arrays are indexed by parameter. Outputs that the text left out are contiguous. To run a case,
 * give each tensor its `device`, and as `data` a buffer of `bytes`. */
typedef struct opdock_case {
    uint32_t size;
    uint32_t count;
    const opdock_op *op;
    opdock_value *args;
    opdock_tensor *tensors; /* what `args` point to: `args[i]` to `tensors[owner[i]]` */
    const size_t *bytes;
    const uint32_t *owner; /* buffer used: the parameter's own index, or an input's (out=start) */
    /* For each packed input, the case of the call whose output it is. Otherwise NULL. */
    struct opdock_case *const *makers;
} opdock_case;

/* Parses and validates a case: "lerp f32[8,4]@1,0 f32[4] 0.5". Free it before opdock_close. */
OPDOCK_EXPORT opdock_status opdock_case_parse(opdock_context *context, const char *text,
                                              opdock_case **parsed);
OPDOCK_EXPORT void opdock_case_free(opdock_case *parsed);
/* Parses a number, boolean or enum name as a case would for that parameter. */
OPDOCK_EXPORT opdock_status opdock_value_parse(const opdock_op *op, uint32_t param,
                                               const char *text, opdock_value *value);

/* ---- Checking and timing ---- */

/* Generates `count` elements of an input in host memory. The same seed gives the same values. */
OPDOCK_EXPORT opdock_status opdock_fill(const opdock_op *op, uint32_t param, opdock_purpose purpose,
                                        uint64_t seed, opdock_type type, void *elements,
                                        int64_t count);
/* Like opdock_fill, for the buffer of an input of a call, whose tensors need no data. The buffer of
 * an input that is OPDOCK_FITTED must be filled by this function, and whole. */
OPDOCK_EXPORT opdock_status opdock_fill_input(const opdock_op *op, const opdock_value *args,
                                              uint32_t count, uint32_t param,
                                              opdock_purpose purpose, uint64_t seed, void *elements,
                                              int64_t element_count);
/* Runs the op's reference on tensors in host memory, ignoring their `device`. A packed argument is
 * described as in a case, and holds the reference's layout. For a collective,
 * here and in opdock_verify, `args` has `param_count` values for each rank in turn, with no
 * communicators, and `count` is the total. */
OPDOCK_EXPORT opdock_status opdock_reference(const opdock_op *op, const opdock_value *args,
                                             uint32_t count);
/* Compares the outputs in `got` with `expected`, which holds the inputs and the reference's
 * outputs, all in host memory. OPDOCK_ERROR_MISMATCH names the first wrong element. */
OPDOCK_EXPORT opdock_status opdock_verify(const opdock_op *op, const opdock_value *expected,
                                          const opdock_value *got, uint32_t count);
/* Estimates the bytes that a call reads and writes: usually the minimum that it must move. */
OPDOCK_EXPORT opdock_status opdock_traffic(const opdock_op *op, const opdock_value *args,
                                           uint32_t count, uint64_t *read, uint64_t *written);
/* Counts a call's multiplications and additions, and gives the type of what it multiplies. The
 * count is 0 if the op does not say. */
OPDOCK_EXPORT opdock_status opdock_arithmetic(const opdock_op *op, const opdock_value *args,
                                              uint32_t count, uint64_t *operations,
                                              opdock_type *type);
/* Measures the device time of one warm run of `work`. On cuda it is a graph timed by events. */
OPDOCK_EXPORT opdock_status opdock_measure(opdock_device *device, opdock_work *work, void *user,
                                           double *seconds);
/* Queues the bare bandwidth loop `ceilings[which]`, which moves `read + written` bytes within a
 * buffer of that size at `memory` and leaves garbage there. With no bytes it is an empty launch. */
OPDOCK_EXPORT opdock_status opdock_ceiling(opdock_device *device, uint32_t which, void *memory,
                                           uint64_t read, uint64_t written,
                                           const opdock_options *options);
/* Queues a bare loop of about that many multiplications and additions, by the device's fastest
 * instructions for factors of `type`. Returns OPDOCK_ERROR_UNSUPPORTED if the device has none. */
OPDOCK_EXPORT opdock_status opdock_arithmetic_ceiling(opdock_device *device, opdock_type type,
                                                      uint64_t operations,
                                                      const opdock_options *options);

/* ---- The whole API through one symbol ---- */

typedef struct opdock_api {
    uint32_t size;
    uint32_t abi;
    __typeof__(opdock_last_error) *last_error;
    __typeof__(opdock_version) *version;
    __typeof__(opdock_open) *open;
    __typeof__(opdock_close) *close;
    __typeof__(opdock_list) *list;
    __typeof__(opdock_counts) *counts;
    __typeof__(opdock_profile_read) *profile_read;
    __typeof__(opdock_text_free) *text_free;
    __typeof__(opdock_device_open) *device_open;
    __typeof__(opdock_device_describe) *device_describe;
    __typeof__(opdock_allocate) *allocate;
    __typeof__(opdock_release) *release;
    __typeof__(opdock_transfer) *transfer;
    __typeof__(opdock_synchronize) *synchronize;
    __typeof__(opdock_stream_create) *stream_create;
    __typeof__(opdock_stream_destroy) *stream_destroy;
    __typeof__(opdock_event_record) *event_record;
    __typeof__(opdock_event_follow) *event_follow;
    __typeof__(opdock_event_wait) *event_wait;
    __typeof__(opdock_event_destroy) *event_destroy;
    __typeof__(opdock_op_find) *op_find;
    __typeof__(opdock_op_describe) *op_describe;
    __typeof__(opdock_scope_create) *scope_create;
    __typeof__(opdock_scope_destroy) *scope_destroy;
    __typeof__(opdock_call) *call;
    __typeof__(opdock_query) *query;
    __typeof__(opdock_explain) *explain;
    __typeof__(opdock_draw) *draw;
    __typeof__(opdock_case_parse) *case_parse;
    __typeof__(opdock_case_free) *case_free;
    __typeof__(opdock_value_parse) *value_parse;
    __typeof__(opdock_fill) *fill;
    __typeof__(opdock_reference) *reference;
    __typeof__(opdock_verify) *verify;
    __typeof__(opdock_traffic) *traffic;
    __typeof__(opdock_measure) *measure;
    __typeof__(opdock_ceiling) *ceiling;
    __typeof__(opdock_comm_create) *comm_create;
    __typeof__(opdock_comm_check) *comm_check;
    __typeof__(opdock_comm_abort) *comm_abort;
    __typeof__(opdock_comm_destroy) *comm_destroy;
    /* Since ABI 1.1. */
    __typeof__(opdock_type_describe) *type_describe;
    __typeof__(opdock_fill_input) *fill_input;
    __typeof__(opdock_arithmetic) *arithmetic;
    __typeof__(opdock_arithmetic_ceiling) *arithmetic_ceiling;
    __typeof__(opdock_devices) *devices;
    __typeof__(opdock_memory_describe) *memory_describe;
    __typeof__(opdock_capture_begin) *capture_begin;
    __typeof__(opdock_capture_end) *capture_end;
    __typeof__(opdock_graph_launch) *graph_launch;
    __typeof__(opdock_graph_destroy) *graph_destroy;
} opdock_api;

/* Pass OPDOCK_ABI. Returns NULL if the library has another major version. If it has an older minor
 * version, the table's `size` says which functions it has. */
OPDOCK_EXPORT const opdock_api *opdock_get_api(uint32_t abi);
typedef const opdock_api *opdock_get_api_fn(uint32_t abi);

#endif
