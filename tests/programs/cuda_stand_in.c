/* A stand-in for NVIDIA's driver, libcuda.so.1. It has the GPUs that CUDA_VISIBLE_DEVICES lists, and STAND_IN
   makes it hang, crash or fail. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

int cuDeviceGetCount(int *count) {
    *count = (int)(strlen(setting("CUDA_VISIBLE_DEVICES")) + 1) / 2;
    return 0;
}

int cuInit(unsigned flags) {
    (void)flags;
    if (!strcmp(setting("STAND_IN"), "hang")) pause();
    if (!strcmp(setting("STAND_IN"), "crash")) abort();
    if (!strcmp(setting("STAND_IN"), "mismatch")) return 803;
    return *setting("CUDA_VISIBLE_DEVICES") ? 0 : 100;
}

int cuGetErrorName(int error, const char **name) {
    *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH";
    return error != 803;
}

int cuDriverGetVersion(int *version) {
    *version = 12040;
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = setting("CUDA_VISIBLE_DEVICES")[2 * ordinal] - '0';
    return 0;
}

int cuDeviceGetUuid(char *uuid, int device) {
    memset(uuid, 0x11 * (device + 1), 16);
    return 0;
}
