/* Turns the frames of two real ranks, on stdin, into those of a whole launch, on stdout.
 *
 *   replay TOKEN RANKS RANKS-PER-NODE
 *
 * Rank 0 is replayed as itself, and rank 1 as every other, each at a pace of its own. The first
 * rank of a node also sends rank 0's counters. With only rank 0 given, every rank is a copy of it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FRAMES = 4096, LINE = 512 };

static struct frame {
    int rank;
    char header[32], payload[LINE];
} frames[MOST_FRAMES];
static uint32_t token, table[256];
static long ranks, per_node;

static void send(long rank, const char *header, const char *payload) {
    char body[2 * LINE], changed[LINE], phase[32];
    long at;
    double pace = 1 + (double)((uint32_t)(rank + token) * 2654435761u >> 24) / 2560;
    if (strncmp(payload, "{\"a\":", 5) == 0)
        snprintf(changed, sizeof changed, "{\"a\":\"nid%06ld\"}", rank / per_node);
    else if (strncmp(payload, "{\"w\":", 5) == 0)
        snprintf(changed, sizeof changed, "{\"w\":%ld}", ranks);
    else if (sscanf(payload, "{\"p\":[\"%31[a-z-]\",%ld", phase, &at) == 2)
        snprintf(changed, sizeof changed, "{\"p\":[\"%s\",%ld]}", phase, (long)(at * pace));
    else if (sscanf(payload, "{\"x\":{\"at\":%ld", &at) == 1)
        snprintf(changed, sizeof changed, "{\"x\":{\"at\":%ld%s", (long)(at * pace), strchr(payload, ','));
    else
        snprintf(changed, sizeof changed, "%s", payload);
    int length = snprintf(body, sizeof body, "%ld %s %s", rank, header, changed);
    uint32_t crc = ~token;
    for (int i = 0; i < length; i++) crc = table[(crc ^ (unsigned char)body[i]) & 255] ^ crc >> 8;
    printf("@lp %s %08x\n", body, ~crc);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    token = strtoul(argv[1], NULL, 10), ranks = atol(argv[2]), per_node = atol(argv[3]);
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
    }
    char line[LINE], next[32];
    const char *counters = NULL;
    int count = 0, model = 0, agent_records = 0;
    while (count < MOST_FRAMES && fgets(line, sizeof line, stdin)) {
        struct frame *frame = &frames[count];
        if (sscanf(line, "@lp %d %31s %511[^\n]", &frame->rank, frame->header, frame->payload) != 3) continue;
        char *checksum = strrchr(frame->payload, ' ');
        if (!checksum) continue;
        *checksum = 0, count++;
        model |= frame->rank == 1;
        agent_records += frame->rank == 1 && frame->header[0] == 'a';
        if (strncmp(frame->payload, "{\"counters\":", 12) == 0) counters = frame->payload;
    }
    /* Frame by frame, as ranks that run side by side would send them. */
    for (struct frame *frame = frames; frame < frames + count; frame++) {
        long first = frame->rank, end = frame->rank == model ? ranks : 1;
        for (long rank = first; rank < end; rank++) send(rank, frame->header, frame->payload);
    }
    snprintf(next, sizeof next, "a.%d", agent_records);
    for (long rank = per_node; model && counters && rank < ranks; rank += per_node) send(rank, next, counters);
    return 0;
}
