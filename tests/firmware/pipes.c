/* A board for examples/firmware.c whose samples and probabilities are floats in pipes. */
#include <stdio.h>

#include "student.h"

int board_read_microvolts(float sample[STUDENT_CHANNELS]) {
    return fread(sample, sizeof(float), STUDENT_CHANNELS, stdin) == STUDENT_CHANNELS;
}

void board_report(const char *stage, const float probabilities[STUDENT_STAGES]) {
    (void)stage;
    fwrite(probabilities, sizeof(float), STUDENT_STAGES, stdout);
}
