/* For each mask of 8 or of 4 lanes, the order of eight 32-bit parts that puts its lanes first. */
#ifndef OPDOCK_CPU_SELECTION_ORDERS_H
#define OPDOCK_CPU_SELECTION_ORDERS_H

#include <stdint.h>

extern uint8_t orders_of_8[1 << 8][8], orders_of_4[1 << 4][8];

#endif
