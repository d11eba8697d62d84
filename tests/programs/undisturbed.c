/* Waits in the system calls that a stop would cut short, and says so if one is. It ends when there is a file `stop`. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

static void *wait_for_events(void *unused) {
    struct epoll_event event;
    epoll_wait(epoll_create1(0), &event, 1, -1);
    puts("epoll_wait returned");
    exit(1);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_events, NULL);
    while (access("stop", F_OK) != 0) {
        if (usleep(20000) != 0) return puts("usleep returned early"), 1;
    }
    return 0;
}
