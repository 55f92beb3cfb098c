/* Parts of vectors, for instruction sets with no masks by the byte. Out of line, so that the loops
 * around them stay small. */

__attribute__((noinline, unused)) static vec vec_load_part(const char *from, size_t bytes) {
    vec value = {0};
    memcpy(&value, from, bytes);
    return value;
}

__attribute__((noinline, unused)) static void vec_store_part(char *to, vec value, size_t bytes) {
    memcpy(to, &value, bytes);
}
