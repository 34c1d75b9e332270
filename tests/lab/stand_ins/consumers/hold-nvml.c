/* Leaves a child with NVML open, as a monitor does, and returns once the child has it. */
#include "abi.h"

#include <stdio.h>
#include <unistd.h>

int main(void)
{
    int ready[2];
    char byte = 0;
    if (pipe(ready) != 0)
        return 1;
    if (fork() != 0) {
        close(ready[1]);
        return read(ready[0], &byte, 1) == 1 ? 0 : 1;
    }
    Result result = nvmlInitWithFlags(0);
    if (result != SUCCESS) {
        fprintf(stderr, "Failed to initialize NVML: %s\n", nvmlErrorString(result));
        return 1;
    }
    if (write(ready[1], &byte, 1) == 1)
        pause();
    return 1;
}
