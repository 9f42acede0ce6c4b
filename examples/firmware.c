/* A whole firmware around an exported student:
 *
 *     stgraph-kd export RUN --out student.c --rate 256
 *     cc -std=c99 -O2 firmware.c student.c board.c -lm
 */
#include "student.h"

/* Your board's. The first waits for the next sample of each channel, and returns 0 at the end. */
int board_read_microvolts(float sample[STUDENT_CHANNELS]);
void board_report(const char *stage, const float probabilities[STUDENT_STAGES]);

static student_state state;

int main(void) {
    static const char *const names[STUDENT_STAGES] = {"W", "N1", "N2", "N3", "REM"};
    float sample[STUDENT_CHANNELS];
    float probabilities[STUDENT_STAGES];

    if (student_self_test(&state) != 0) {
        return 1;
    }
    student_init(&state);
    while (board_read_microvolts(sample)) {
        if (student_push(&state, sample, probabilities)) {
            int best = 0;
            for (int stage = 1; stage < STUDENT_STAGES; ++stage) {
                best = probabilities[stage] > probabilities[best] ? stage : best;
            }
            board_report(probabilities[best] > 0 ? names[best] : "?", probabilities);
        }
    }
    return 0;
}
