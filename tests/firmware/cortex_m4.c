/* Runs a student on QEMU's mps2-an386, and prints what it costs. There is no heap to link to. */
#include "student.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSORS REGISTER(0xE000ED88)
#define TICK_CONTROL REGISTER(0xE000E010)
#define TICK_RELOAD REGISTER(0xE000E014)
#define TICKS REGISTER(0xE000E018)

/* Under -icount shift=0 an instruction takes a nanosecond, and this board ticks at 25 MHz. */
enum { INSTRUCTIONS_IN_A_TICK = 40, TICK_MASK = 0xFFFFFF, PAINTED_WORDS = 16384 };
enum { WRITE_TEXT = 0x04, EXIT = 0x18, EXIT_WELL = 0x20026 };
static const uint32_t PAINT = 0xC0FFEE11;

extern uint32_t stack_top[];
static student_state state;

static void ask_host(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void print(uint32_t number) {
    char text[12] = "0000000000\n";
    for (int place = 9; number; number /= 10) {
        text[place--] = (char)('0' + number % 10);
    }
    ask_host(WRITE_TEXT, text);
}

static uint32_t ticks_of_an_epoch(void) {
    float sample[STUDENT_CHANNELS];
    float probabilities[STUDENT_STAGES];
    uint32_t noise = 1;
    const uint32_t began = TICKS;
    do {
        for (int channel = 0; channel < STUDENT_CHANNELS; ++channel) {
            noise = 1664525 * noise + 1013904223;
            sample[channel] = (float)(noise >> 26);
        }
    } while (!student_push(&state, sample, probabilities));
    return (began - TICKS) & TICK_MASK;
}

static __attribute__((noinline)) void measure(void) {
    volatile uint32_t *const lowest = stack_top - PAINTED_WORDS;
    volatile uint32_t *word = lowest;
    while (word < stack_top - 128) {
        *word++ = PAINT;
    }
    TICK_RELOAD = TICK_MASK;
    TICK_CONTROL = 5;

    print((uint32_t)student_self_test(&state));
    ticks_of_an_epoch();
    print(INSTRUCTIONS_IN_A_TICK * ticks_of_an_epoch());
    for (word = lowest; *word == PAINT; ++word) {
    }
    print((uint32_t)(4 * (stack_top - (uint32_t *)word)));
    print(sizeof state);
}

void reset(void) {
    COPROCESSORS |= 0xF << 20;
    __asm__ volatile("dsb; isb");
    measure();
    ask_host(EXIT, (const void *)EXIT_WELL);
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, reset};
