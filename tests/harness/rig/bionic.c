// What Android's C library has and glibc lacks, as far as the runtimes use it. See jvm.py.
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int *__errno(void) { return &errno; }
size_t __strlen_chk(const char *text, size_t room) { return strlen(text); }
char *__gnu_strerror_r(int number, char *text, size_t room) { return strerror_r(number, text, room); }
int __system_property_get(const char *name, char *value) { return *value = 0; }

// A capital marks a function that replaces glibc's. These questions have other numbers on Android.
long Sysconf(int question) {
    switch (question) {
    case 0x27: case 0x28: return sysconf(_SC_PAGESIZE);
    case 0x60: return sysconf(_SC_NPROCESSORS_CONF);
    case 0x61: return sysconf(_SC_NPROCESSORS_ONLN);
    case 0x62: return sysconf(_SC_PHYS_PAGES);
    default: return -1;
    }
}

// Old NDKs reach the standard streams through this array.
char __sF[3 * 152];
static FILE *stream(void *file) { return (size_t)((char *)file - __sF) < sizeof __sF ? stderr : file; }
int Fflush(void *file) { return fflush(stream(file)); }
size_t Fwrite(const void *data, size_t size, size_t count, void *file) { return fwrite(data, size, count, stream(file)); }

int __android_log_vprint(int level, const char *tag, const char *format, va_list values) {
    return level < 5 ? 0 : vfprintf(stderr, format, values) + fputc('\n', stderr);
}

int __android_log_print(int level, const char *tag, const char *format, ...) {
    va_list values;
    va_start(values, format);
    int written = __android_log_vprint(level, tag, format, values);
    va_end(values);
    return written;
}

int __android_log_write(int level, const char *tag, const char *text) {
    return __android_log_print(level, tag, "%s", text);
}

// Called for symbols that a library imports and that no test should reach.
void unavailable(void) {
    fputs("An Android function that this rig lacks was called.\n", stderr);
    abort();
}
