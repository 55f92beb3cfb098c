#include "ways.h"
const char *fastest_ways(opdock_selection_op op, uint32_t class_index) {
    uint32_t length = class_index % 24 / 3;
    return op == OPDOCK_TOPK && length >= 6 ? "sbrf" : "wnbsrf";
}
