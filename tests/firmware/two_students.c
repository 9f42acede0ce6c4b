/* Prints both self-tests, and the doubts about a channel in the wrong unit and a dead one. */
#include <stdio.h>

#include "band.h"
#include "ear-bud.h"

static band_state band;
static ear_bud_state ear_bud;

int main(void) {
    float probabilities[BAND_STAGES];
    uint32_t noise = 1;
    printf("%d %d\n", band_self_test(&band), ear_bud_self_test(&ear_bud));
    for (int32_t taken = 0; taken < 10 * 30 * BAND_RATE; ++taken) {
        float sample[BAND_CHANNELS] = {0.0f, 0.0f};
        noise = 1664525 * noise + 1013904223;
        sample[0] = (float)(noise >> 16);
        band_push(&band, sample, probabilities);
    }
    printf("%d %d\n", band_doubts(&band, 0) & BAND_DOUBT_AMPLITUDE, band_doubts(&band, 1));
    return 0;
}
