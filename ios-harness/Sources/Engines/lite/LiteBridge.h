// PyTorch Mobile has only a C++ API on iOS. This is the part of it that Swift needs, in C.
#pragma once
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct LiteModule LiteModule;

typedef struct {
    int32_t type;  // c10::ScalarType
    int32_t rank;
    const int64_t *shape;
    const void *data;
} LiteTensor;

// A call that fails returns NULL or -1, and this thread's lite_error() then says why.
const char *lite_error(void);
LiteModule *lite_load(const char *path, int32_t threads);
void lite_free(LiteModule *module);

// Copies the tensor, as the next argument of lite_forward.
int32_t lite_add_input(LiteModule *module, LiteTensor input);

// Returns the number of outputs. They are row-major, and valid until the next call.
int32_t lite_forward(LiteModule *module);
LiteTensor lite_output(LiteModule *module, int32_t index);

#ifdef __cplusplus
}
#endif
