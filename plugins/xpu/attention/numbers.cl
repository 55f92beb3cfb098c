/* The attention kernels hold numbers as REAL. q and the output have TYPE, and k and v have CACHE.
 * If CACHE is negative, all those types come from the arguments, and TYPE only chooses REAL.
 *
 * SERVING is set if the call uses anything from the op's revision 2. A kernel without it has no
 * code for that. */
#if TYPE == F64
#define REAL double
#define real_from_bits(bits) as_double(bits)
#else
#define REAL float
#define real_from_bits(bits) as_float((uint)(bits))
#endif
#define HIDDEN ((REAL)-INFINITY) /* the score of a key that is not attended to */
#define USES(all, field) (SERVING && (all)->field)
#define Q_TYPE(all) (CACHE < 0 ? (all)->type : TYPE)
#define K_TYPE(all) (CACHE < 0 ? (all)->k_type : CACHE)
#define V_TYPE(all) (CACHE < 0 ? (all)->v_type : CACHE)

#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define ROLLED _Pragma("unroll 1")
#if CACHE < 0 /* a load then has code for every type */
#define EACH_LOAD(i, count) ROLLED for (int i = 0; i < (count); i++)
#else
#define EACH_LOAD EACH
#endif

/* fp8.cl works on single elements here. */
#define PACKED(name) name
#define CONVERT(type, value) convert_##type(value)
#define AS(type, value) as_##type(value)
typedef float floats;
typedef uint uints;
