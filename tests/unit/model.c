#include "tests/unit/model.h"

#include <unistd.h>

struct model *model_new(struct fs *fs, struct inode *first, struct inode *second, bool tight)
{
    struct model *const model = g_new0(struct model, 1);
    model->fs = fs;
    model->tight = tight;
    model->files[0].inode = first;
    model->files[1].inode = second;
    return model;
}

/* Mostly at or beside the edge of a page or a block. */
static uint64_t pick_offset(GRand *rand)
{
    static const uint64_t grains[] = {1, PAGE, PAGE, BLOCK, BLOCK};
    const uint64_t grain = grains[rig_below(rand, G_N_ELEMENTS(grains))];
    const uint64_t edge = rig_below(rand, MODEL_BYTES) / grain * grain;
    switch (rig_below(rand, 6)) {
    case 0:
        return edge ? edge - 1 : 0;
    case 1:
        return MIN(edge + 1, MODEL_BYTES - 1);
    case 2:
        return rig_below(rand, PAGE);
    default:
        return edge;
    }
}

/* Not zero, and within the array. */
static uint64_t pick_length(GRand *rand, uint64_t offset)
{
    const uint64_t lengths[] = {1 + rig_below(rand, 300), 1 + rig_below(rand, 3 * PAGE), PAGE,
                                BLOCK, 1 + pick_offset(rand) / 2};
    const uint64_t length = lengths[rig_below(rand, G_N_ELEMENTS(lengths))];
    return MIN(length, MODEL_BYTES - offset);
}

static void compare(struct model *model, const struct model_file *file, uint64_t offset,
                    uint64_t length)
{
    struct stat attributes;
    inode_stat(file->inode, &attributes);
    g_assert_cmpuint((uint64_t)attributes.st_size, ==, file->size);

    const uint64_t due = offset < file->size ? MIN(length, file->size - offset) : 0;
    g_assert_cmpint(file_read(model->fs, file->inode, model->scratch, length, offset), ==,
                    (ssize_t)due);
    assert_ok(memcmp(model->scratch, file->bytes + offset, due));
}

static void store(struct model_file *file, const char *bytes, uint64_t length, uint64_t offset)
{
    memmove(file->bytes + offset, bytes, length);
    if (length)
        file->size = MAX(file->size, offset + length);
}

static int step_write(struct model *model, struct model_file *file, GRand *rand)
{
    const uint64_t offset = pick_offset(rand);
    const uint64_t length = pick_length(rand, offset);
    (g_rand_boolean(rand) ? rig_noise : rig_prose)(model->scratch, length, g_rand_int(rand));

    uint64_t done;
    const int rc = rig_write(model->fs, file->inode, model->scratch, length, offset, &done);
    g_assert_true(rc ? done < length : done == length);
    store(file, model->scratch, done, offset);
    return rc;
}

static int step_truncate(struct model *model, struct model_file *file, GRand *rand)
{
    const uint64_t size = pick_offset(rand);
    const int rc = rig_truncate(model->fs, file->inode, size);
    if (!rc) {
        if (size < file->size)
            memset(file->bytes + size, 0, file->size - size);
        file->size = size;
    }
    return rc;
}

/* An erasure that gives up may have zeroed any part of its range, and nothing else. */
static void accept_partial_erasure(struct model *model, struct model_file *file, uint64_t offset,
                                   uint64_t length)
{
    const ssize_t count = file_read(model->fs, file->inode, model->scratch, length, offset);
    g_assert_cmpint(count, >=, 0);
    for (size_t i = 0; i < (size_t)count; i++)
        if (!model->scratch[i])
            file->bytes[offset + i] = 0;
}

static int step_allocate(struct model *model, struct model_file *file, GRand *rand)
{
    static const int modes[] = {0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                FALLOC_FL_ZERO_RANGE, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE};
    const int mode = modes[model->fs->store.cold ? 2 : rig_below(rand, G_N_ELEMENTS(modes))];
    const bool erases = mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
    const uint64_t offset = pick_offset(rand);
    const uint64_t length = pick_length(rand, offset);

    const int rc = rig_allocate(model->fs, file->inode, mode, offset, length);
    if (erases && rc)
        accept_partial_erasure(model, file, offset, length);
    else if (erases)
        memset(file->bytes + offset, 0, length);
    if (!rc && !(mode & FALLOC_FL_KEEP_SIZE))
        file->size = MAX(file->size, offset + length);
    return rc;
}

static int step_copy(struct model *model, struct model_file *to, GRand *rand)
{
    const struct model_file *const from = &model->files[rig_below(rand, 2)];
    const uint64_t source = pick_offset(rand);
    const uint64_t target = g_rand_boolean(rand)
                                ? pick_offset(rand)
                                : pick_offset(rand) / BLOCK * BLOCK + source % BLOCK;
    const uint64_t room = MODEL_BYTES - MAX(source, target);
    const uint64_t asked = g_rand_boolean(rand) ? room : pick_length(rand, MAX(source, target));
    const uint64_t length = source < from->size ? MIN(asked, from->size - source) : 0;
    const bool overlap = from == to && MAX(source, target) < MIN(source, target) + length;

    /* Within one file, a copy that had to wait would otherwise go on into what it has added. */
    uint64_t done;
    const int rc =
        rig_copy(model->fs, (struct file_range){from->inode, source},
                 (struct file_range){to->inode, target}, from == to ? length : asked, &done);
    if (overlap) {
        assert_fails(rc, EINVAL);
        return 0;
    }
    g_assert_true(rc ? done < length : done == length);
    store(to, from->bytes + source, done, target);
    return rc;
}

static void check_hole_is_zero(const struct model_file *file, uint64_t offset)
{
    const int64_t data = file_seek(file->inode, offset, SEEK_DATA);
    g_assert_true(data == -ENXIO || data >= (int64_t)offset);
    const uint64_t end = data < 0 ? file->size : (uint64_t)data;
    if (offset < end)
        g_assert_true(!file->bytes[offset] &&
                      !memcmp(file->bytes + offset, file->bytes + offset + 1, end - offset - 1));
}

void model_step(struct model *model, GRand *rand)
{
    static int (*const steps[])(struct model *, struct model_file *, GRand *) = {
        step_write, step_write, step_write, step_truncate, step_allocate, step_copy, step_copy};
    struct model_file *const file = &model->files[rig_below(rand, 2)];
    const int rc = steps[rig_below(rand, G_N_ELEMENTS(steps))](model, file, rand);
    if (rc)
        g_assert_cmpint(rc, ==, model->tight ? -ENOSPC : 0);
    model->stored += !rc;
    model->refused += !!rc;

    const struct model_file *const any = &model->files[rig_below(rand, 2)];
    const uint64_t offset = pick_offset(rand);
    compare(model, any, offset, rig_below(rand, 4) ? pick_length(rand, offset) : MODEL_BYTES);
    check_hole_is_zero(any, offset);
}

void model_free(struct model *model)
{
    for (unsigned i = 0; i < G_N_ELEMENTS(model->files); i++) {
        compare(model, &model->files[i], 0, MODEL_BYTES + 1);
        inode_put(model->fs, model->files[i].inode);
    }
    g_free(model);
}
