/* The CudaLight adapter: the flat functions, on objects that begin with a vtable pointer. */
#define BEFORE_FIELDS sizeof(void*)
#include "flat.c"
