/* A stand-in for Cray MPICH's library, on top of MPICH. It notes its own path in $HOME/cray-loaded at each start. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The mark of the MPICH ABI, which the real library defines itself. */
extern int MPIR_Dup_fn();
int (*const mark)() = MPIR_Dup_fn;
extern int PMPI_Init_thread(int *, char ***, int, int *);

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    const char *gpus = getenv("MPICH_GPU_SUPPORT_ENABLED");
    if (gpus && strcmp(gpus, "1") == 0) {
        fputs("MPIDI_CRAY_init: GPU_SUPPORT_ENABLED is requested, but GTL library is not linked\n", stderr);
        abort();
    }
    char path[4096];
    Dl_info self;
    snprintf(path, sizeof path, "%s/cray-loaded", getenv("HOME"));
    FILE *log = fopen(path, "a");
    if (log && dladdr(&mark, &self)) fprintf(log, "%s\n", self.dli_fname);
    if (log) fclose(log);
    return PMPI_Init_thread(argc, argv, required, provided);
}
