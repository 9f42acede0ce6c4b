/* A firmware for two channels, which reports the student's status in place of probabilities. */
#include "student.h"

int board_read_microvolts(float sample[STUDENT_CHANNELS]);
void board_report(const char *stage, const float probabilities[STUDENT_STAGES]);

static student_state state;

int main(void) {
    float sample[STUDENT_CHANNELS];
    float row[STUDENT_STAGES];
    student_init(&state);
    while (board_read_microvolts(sample)) {
        if (student_push(&state, sample, row)) {
            row[0] = (float)student_is_settled(&state);
            for (int channel = 0; channel < 2; ++channel) {
                row[1 + channel] = (float)student_uses(&state, channel);
                row[3 + channel] = student_quality(&state, channel);
            }
            board_report("", row);
        }
    }
    return 0;
}
