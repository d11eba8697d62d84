/* An MPI program that goes wrong as its argument says, in rank CULPRIT (1 by default). Each rank makes the file
   ready-RANK first. `busy`, `chatty` and `serial` are healthy, and run until there is a file `stop`. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size, culprit = 1;
static const char *fault, *path;
static volatile double result;

static void exchange_halo(void) {
    int cell;
    MPI_Recv(&cell, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* Nobody sends. */
    result = cell;
}

static void compute(long steps) {
    for (long step = 0; step < steps; step++) result += step;
}

static int is(const char *name) { return strcmp(fault, name) == 0; }

static void *solve(void *unused) {
    int stop = 0, any = 0, round = 0;
    if (rank == culprit && (is("skip") || is("thread"))) exchange_halo();
    if (rank == culprit && is("open")) result = open(path, O_RDONLY);
    if (rank == culprit && is("child")) result = system(path);
    if (rank == culprit && is("sleep")) pause();
    while (rank == culprit && is("serial") && access("stop", F_OK) != 0) compute(50000000);
    do {
        if (is("busy")) compute(2000000);
        if (is("chatty") && rank == 0) MPI_Recv(&any, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (is("chatty") && rank == size - 1) MPI_Send(&round, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        stop = ++round % 100 == 0 && access("stop", F_OK) == 0;
        MPI_Allreduce(&stop, &any, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    } while (!any);
    return unused;
}

int main(int argc, char **argv) {
    int provided;
    char ready[32];
    pthread_t thread;
    fault = argv[1], path = argv[argc - 1];
    if (getenv("CULPRIT")) culprit = atoi(getenv("CULPRIT"));
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    snprintf(ready, sizeof ready, "ready-%d", rank);
    FILE *file = fopen(ready, "w");
    if (file) fprintf(file, "%d\n", getpid()), fclose(file);
    if (!is("thread")) solve(NULL);
    else if (pthread_create(&thread, NULL, solve, NULL) == 0) pthread_join(thread, NULL);
    return MPI_Finalize();
}
