/* Runs a prompt and some steps through llama.cpp, shifting the context in between, and writes their
 * logits to standard output.
 *
 * Usage: llama_logits MODEL [device=NAME] [unfused-attention] [q8-cache] [watched] [save=FILE] */
#include <llama.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROMPT = 37, STEPS = 6, DROPPED = 5 };

static void log_problems(enum ggml_log_level level, const char *text, void *user) {
    (void)user;
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

/* Asking for every node makes llama.cpp run them one at a time. */
static bool watch(struct ggml_tensor *node, bool ask, void *user) {
    (void)node, (void)ask, (void)user;
    return true;
}

static void decode(struct llama_context *context, llama_pos first, int count) {
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    for (llama_pos position = first; position < first + count; position++) {
        const int32_t index = llama_batch_ext_add_token(batch, 0, (position * 89 + 7) % vocabulary);
        llama_batch_ext_set_pos(batch, index, &position);
        llama_batch_ext_set_output_logits(batch, index, true);
    }
    if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch))
        exit(1);
    for (int i = 0; i < count; i++)
        fwrite(llama_get_logits_ith(context, i), sizeof(float), (size_t)vocabulary, stdout);
    llama_batch_ext_free(batch);
}

static const char *option(char **words, const char *name) {
    for (; *words; words++)
        if (strncmp(*words, name, strlen(name)) == 0)
            return *words + strlen(name);
    return NULL;
}

int main(int count, char **words) {
    if (count < 2)
        return 2;
    llama_log_set(log_problems, NULL);
    llama_backend_init();
    if (getenv("GGML_BACKEND_PATH"))
        ggml_backend_load_all();
    struct llama_model_params loading = llama_model_default_params();
    ggml_backend_dev_t devices[2] = {NULL, NULL};
    if (option(words, "device=")) {
        devices[0] = ggml_backend_dev_by_name(option(words, "device="));
        loading.devices = devices;
    }
    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = 256;
    running.n_threads = running.n_threads_batch = 2;
    running.flash_attn_type = option(words, "unfused-attention") ? LLAMA_FLASH_ATTN_TYPE_DISABLED
                                                                 : LLAMA_FLASH_ATTN_TYPE_ENABLED;
    running.type_k = running.type_v = option(words, "q8-cache") ? GGML_TYPE_Q8_0 : GGML_TYPE_F16;
    running.cb_eval = option(words, "watched") ? watch : NULL;
    struct llama_model *model = llama_model_load_from_file(words[1], loading);
    struct llama_context *context = model ? llama_init_from_model(model, running) : NULL;
    if (!context)
        return 1;

    llama_pos next = PROMPT;
    decode(context, 0, PROMPT);
    for (int i = 0; i < STEPS; i++)
        decode(context, next++, 1);
    llama_memory_seq_rm(llama_get_memory(context), 0, 0, DROPPED);
    llama_memory_seq_add(llama_get_memory(context), 0, DROPPED, -1, -DROPPED);
    for (int i = 0; i < STEPS; i++)
        decode(context, next++ - DROPPED, 1);
    if (option(words, "save="))
        llama_model_save_to_file(model, option(words, "save="));
    llama_free(context);
    llama_model_free(model);
    return 0;
}
