/* Finds rows, and loads and stores their runs. A type may be a constant or come from the
 * arguments. In `bits`, each element is in the low bytes of a word, and the others may hold
 * anything. */

/* Gives each operand's offset in bytes. */
DEVICE void find_row(const struct row_axes *rows, uint index, long *offsets) {
    UNROLL for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++) offsets[i] = rows->offset[i];
    UNROLL for (int axis = 0; axis < FEW_AXES; axis++) {
        const bool last = axis + 1 == rows->ndim;
        const uint digit = last ? index : take_digit(&index, rows->axes[axis].by);
        UNROLL for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++) offsets[i] +=
            digit * rows->axes[axis].stride[i];
        if (last)
            break;
    }
}

DEVICE floats floats_of(uints bits, uint type) {
    if (type == F32)
        return AS(float, bits);
    if (type == BF16)
        return AS(float, bits << 16);
    if (type == F16) {
        const ushort8 halves = CONVERT(ushort, bits);
        return vload_half8(0, (const half *)&halves);
    }
    if (is_fp8(type))
        return from_fp8(bits, type);
    return CONVERT(float, type == I8 ? AS(int, bits << 24) >> 24 : AS(int, bits & 0xff));
}

/* An f64 goes to a narrower type by way of an f32 that is truncated, with its last bit set if
 * anything was lost, so it is rounded once. */
DEVICE floats rounded_to_odd(values run) {
    const floats narrow = CONVERT(float, run);
#if WIDE
    const values back = to_values(narrow);
    const int8 cut = AS(int, narrow) + CONVERT(int, fabs(back) > fabs(run));
    return AS(float, cut | (CONVERT(int, back != run) & 1));
#else
    return narrow;
#endif
}

/* For f16, bf16 and f32. */
DEVICE uints bits_of(values run, uint type) {
    if (type == F32)
        return AS(uint, CONVERT(float, run));
    const floats narrow = rounded_to_odd(run);
    if (type == F16) {
        ushort8 halves;
        vstore_half8(narrow, 0, (half *)&halves);
        return CONVERT(uint, halves);
    }
    const uints bits = AS(uint, narrow);
    return (narrow != narrow ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* ---- Single elements, of floats or bytes ---- */

DEVICE NUMBER load_number(global const char *at, uint type) {
#if DOUBLES
    if (type == F64)
        return *(global const double *)at;
#endif
    if (size_of(type) == 1)
        return type == I8 ? *at : *(global const uchar *)at;
    return float_at(at, type);
}

/* An i32 or an i64. */
DEVICE long load_integer(global const char *at, uint type) {
    return type == I64 ? *(global const long *)at : *(global const int *)at;
}

DEVICE void store_number(global char *at, uint type, NUMBER number) {
    if (size_of(type) == sizeof number)
        *(global NUMBER *)at = number;
    else
        STORE_ELEMENT(global, at, size_of(type), bits_of((values)number, type).s0);
}

/* ---- Runs ---- */

DEVICE values load_aligned(global const char *at, uint type) {
#if DOUBLES
    if (type == F64)
        return to_values(vload8(0, (global const double *)at));
#endif
    global const uint4 *vectors = (global const uint4 *)at;
    uints bits;
    if (size_of(type) == 4)
        bits = (uints)(vectors[0], vectors[1]);
    else if (size_of(type) == 2)
        bits = vectors[0].s00112233 >> (PLACES & 1) * 16;
    else
        bits = (*(global const uint2 *)at).s00001111 >> (PLACES & 3) * 8;
    return to_values(floats_of(bits, type));
}

/* The places past `valid` load the last element again, so that no load waits behind a branch. */
#define GATHER(element, into)                                                                      \
    UNROLL for (int i = 0; i < RUN; i++)(into).at[i] =                                             \
        *(global const element *)(at + min(i, valid - 1) * step)

DEVICE values load_strided(global const char *at, long step, int valid, uint type) {
    union spread run;
    union spread_bits bits;
    if (size_of(type) == 4)
        GATHER(uint, bits);
    else if (size_of(type) == 2)
        GATHER(ushort, bits);
    else
        GATHER(uchar, bits);
    run.all = to_values(floats_of(bits.all, type));
#if DOUBLES
    if (type == F64)
        GATHER(double, run);
#endif
    UNROLL for (int i = 1; i < RUN; i++) run.at[i] = i < valid ? run.at[i] : 0;
    return run.all;
}

/* The run that starts at element `first` of a row, which must lie within its `length`. The places
 * past the row's end are 0. */
DEVICE values load_run(global const char *row, struct view view, long first, long length) {
    if (view.aligned)
        return load_aligned(row + first * size_of(view.type), view.type);
    return load_strided(row + first * view.step, view.step, min(length - first, (long)RUN),
                        view.type);
}

DEVICE void store_bits(global char *row, struct view view, long first, long length, uints bits) {
    const int size = size_of(view.type);
    if (!view.aligned) {
        const union spread_bits each = {bits};
        UNROLL for (int i = 0; i < RUN; i++) if (first + i < length)
            STORE_ELEMENT(global, row + (first + i) * view.step, min(size, 4), each.at[i]);
        return;
    }
    global uint4 *vectors = (global uint4 *)(row + first * size);
    if (size == 4) {
        vectors[0] = bits.lo;
        vectors[1] = bits.hi;
    } else if (size == 2) {
        *vectors = (bits.even & 0xffff) | bits.odd << 16;
    } else {
        const uint4 pairs = (bits.even & 0xff) | (bits.odd & 0xff) << 8;
        *(global uint2 *)(row + first) = pairs.even | pairs.odd << 16;
    }
}

DEVICE void store_run(global char *row, struct view view, long first, long length, values run) {
#if WIDE
    if (view.type == F64) {
        const union spread each = {run};
        UNROLL for (int i = 0; i < RUN; i++) if (first + i < length) *
            (global double *)(row + (first + i) * view.step) = each.at[i];
        return;
    }
#endif
    store_bits(row, view, first, length, bits_of(run, view.type));
}

/* The same, for a type that may be fp8. */
DEVICE void store_cast(global char *row, struct view view, long first, long length, values run) {
    if (is_fp8(view.type))
        store_bits(row, view, first, length, to_fp8(rounded_to_odd(run), view.type));
    else
        store_run(row, view, first, length, run);
}

/* The view, as a kernel that is compiled for aligned rows of one type sees it. A negative `type`
 * leaves it as it is. */
DEVICE struct view typed(struct view view, int type) {
    if (type >= 0) {
        view.type = type;
        view.aligned = true;
    }
    return view;
}
