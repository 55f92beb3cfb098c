/* Times all_reduce of f32 beside MPI_Allreduce, in turns, from 64 B to 64 MiB in steps of 16:
 *
 *   mpirun -n 2 build/bin/mpi_all_reduce */
#include "call_cost.h"

#include <opdock/ops.h>

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TURNS = 15, FEWEST = 16, MOST = 16 << 20 };
enum { OURS, MPI, SIDES };
static const double sample_seconds = 0.02;

struct race {
    opdock_ops ops;
    opdock_device *device;
    opdock_comm *comm;
    int64_t count;
    float *x, *outs[SIDES];
};

static void demand(bool condition, const char *problem) {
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

/* The slowest rank's seconds for one call. */
static double sample(const struct race *race, int side, int calls) {
    const opdock_tensor x = {
        race->x, {OPDOCK_DL_CPU, 0}, 1, opdock_dtype_of(OPDOCK_F32), &race->count, NULL, 0};
    opdock_tensor out = x;
    out.data = race->outs[side];
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int call = 0; call < calls; call++) {
        if (side == MPI)
            MPI_Allreduce(x.data, out.data, (int)race->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        else
            demand(opdock_all_reduce(&race->ops, race->device, race->comm, &x, &out, NULL) ==
                       OPDOCK_OK,
                   NULL);
    }
    double seconds = (MPI_Wtime() - start) / calls;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static void run(const struct race *race, double *medians) {
    double samples[SIDES][TURNS];
    int calls[SIDES];
    for (int side = 0; side < SIDES; side++) {
        sample(race, side, 2);
        calls[side] = (int)ceil(sample_seconds / sample(race, side, 4));
    }
    demand(memcmp(race->outs[OURS], race->outs[MPI], (size_t)race->count * sizeof(float)) == 0,
           "the sums differ");
    for (int i = 0; i < SIDES * TURNS; i++)
        samples[i % SIDES][i / SIDES] = sample(race, i % SIDES, calls[i % SIDES]);
    for (int side = 0; side < SIDES; side++) {
        qsort(samples[side], TURNS, sizeof(double), ascending);
        medians[side] = samples[side][TURNS / 2];
    }
}

int main(int argc, char **argv) {
    struct race race = {0};
    opdock_context *context = NULL;
    opdock_comm_options options = {.size = sizeof options, .all_gather = all_gather};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &options.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &options.ranks);
    demand(opdock_open(NULL, &context) == OPDOCK_OK &&
               opdock_device_open(context, "cpu", &race.device) == OPDOCK_OK &&
               opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &race.ops) == OPDOCK_OK &&
               opdock_comm_create(race.device, &options, &race.comm) == OPDOCK_OK,
           NULL);
    race.x = malloc(MOST * sizeof(float));
    race.outs[OURS] = malloc(MOST * sizeof(float));
    race.outs[MPI] = malloc(MOST * sizeof(float));
    demand(race.x && race.outs[OURS] && race.outs[MPI], "out of memory");
    srand48(options.rank);
    for (int i = 0; i < MOST; i++) /* whole numbers, which add alike in any order */
        race.x[i] = (float)(lrand48() % 4096);
    double logarithms = 0;
    int sizes = 0;
    if (options.rank == 0)
        printf("%d ranks\n%10s %12s %12s\n", options.ranks, "bytes", "opdock us", "MPI us");
    for (race.count = FEWEST; race.count <= MOST; race.count *= 16, sizes++) {
        double seconds[SIDES];
        run(&race, seconds);
        logarithms += log(seconds[MPI] / seconds[OURS]);
        if (options.rank == 0)
            printf("%10zu %12.3f %12.3f %6.2fx\n", (size_t)race.count * sizeof(float),
                   seconds[OURS] * 1e6, seconds[MPI] * 1e6, seconds[MPI] / seconds[OURS]);
    }
    if (options.rank == 0)
        printf("geometric mean %.2fx\n", exp(logarithms / sizes));
    free(race.x);
    free(race.outs[OURS]);
    free(race.outs[MPI]);
    opdock_comm_destroy(race.comm);
    opdock_close(context);
    MPI_Finalize();
    return 0;
}
