/* Times all_reduce of f32 beside MPI_Allreduce, in turns, from 64 B to 64 MiB in steps of 16:
 *
 *   mpirun -n 2 build/bin/mpi_all_reduce */
#include "bench/median.h"

#include <opdock/ops.h>

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 15, MIN_COUNT = 16, MAX_COUNT = 16 << 20 };
enum { OPDOCK, MPI, SIDES };
static const double sample_seconds = 0.02;

struct benchmark {
    opdock_ops ops;
    opdock_device *device;
    opdock_comm *comm;
    int64_t count;
    float *x, *outs[SIDES];
};

static void require_or_abort(bool condition, const char *problem) {
    if (condition)
        return;
    fprintf(stderr, "mpi_all_reduce: %s\n", problem ? problem : opdock_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static opdock_status all_gather(void *user, const void *mine, size_t bytes, void *all) {
    (void)user;
    MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    return OPDOCK_OK;
}

/* Returns the slowest rank's seconds for one call. */
static double sample(const struct benchmark *bench, int side, int calls) {
    const opdock_tensor x = {
        bench->x, {OPDOCK_DL_CPU, 0}, 1, opdock_dtype_of(OPDOCK_F32), &bench->count, NULL, 0};
    opdock_tensor out = x;
    out.data = bench->outs[side];
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int call = 0; call < calls; call++) {
        if (side == MPI)
            MPI_Allreduce(x.data, out.data, (int)bench->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        else
            require_or_abort(opdock_all_reduce(&bench->ops, bench->device, bench->comm, &x, &out,
                                               NULL) == OPDOCK_OK,
                             NULL);
    }
    double seconds = (MPI_Wtime() - start) / calls;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static void time_both_sides(const struct benchmark *bench, double *medians) {
    double samples[SIDES][SAMPLES];
    int calls[SIDES];
    for (int side = 0; side < SIDES; side++) {
        sample(bench, side, 2);
        calls[side] = (int)ceil(sample_seconds / sample(bench, side, 4));
    }
    require_or_abort(
        memcmp(bench->outs[OPDOCK], bench->outs[MPI], (size_t)bench->count * sizeof(float)) == 0,
        "the sums differ");
    for (int i = 0; i < SIDES * SAMPLES; i++)
        samples[i % SIDES][i / SIDES] = sample(bench, i % SIDES, calls[i % SIDES]);
    for (int side = 0; side < SIDES; side++)
        medians[side] = median(samples[side], SAMPLES);
}

int main(int argc, char **argv) {
    struct benchmark bench = {0};
    opdock_context *context = NULL;
    opdock_comm_options options = {.size = sizeof options, .all_gather = all_gather};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &options.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &options.ranks);
    require_or_abort(opdock_open(NULL, &context) == OPDOCK_OK &&
                         opdock_device_open(context, "cpu", &bench.device) == OPDOCK_OK &&
                         opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &bench.ops) ==
                             OPDOCK_OK &&
                         opdock_comm_create(bench.device, &options, &bench.comm) == OPDOCK_OK,
                     NULL);
    bench.x = malloc(MAX_COUNT * sizeof(float));
    bench.outs[OPDOCK] = malloc(MAX_COUNT * sizeof(float));
    bench.outs[MPI] = malloc(MAX_COUNT * sizeof(float));
    require_or_abort(bench.x && bench.outs[OPDOCK] && bench.outs[MPI], "out of memory");
    srand48(options.rank);
    for (int i = 0; i < MAX_COUNT; i++) /* integers sum exactly in any order */
        bench.x[i] = (float)(lrand48() % 4096);
    double log_ratio_sum = 0;
    int sizes = 0;
    if (options.rank == 0)
        printf("%d ranks\n%10s %12s %12s\n", options.ranks, "bytes", "opdock us", "MPI us");
    for (bench.count = MIN_COUNT; bench.count <= MAX_COUNT; bench.count *= 16, sizes++) {
        double seconds[SIDES];
        time_both_sides(&bench, seconds);
        log_ratio_sum += log(seconds[MPI] / seconds[OPDOCK]);
        if (options.rank == 0)
            printf("%10zu %12.3f %12.3f %6.2fx\n", (size_t)bench.count * sizeof(float),
                   seconds[OPDOCK] * 1e6, seconds[MPI] * 1e6, seconds[MPI] / seconds[OPDOCK]);
    }
    if (options.rank == 0)
        printf("geometric mean %.2fx\n", exp(log_ratio_sum / sizes));
    free(bench.x);
    free(bench.outs[OPDOCK]);
    free(bench.outs[MPI]);
    opdock_comm_destroy(bench.comm);
    opdock_close(context);
    MPI_Finalize();
    return 0;
}
