# Why each mutant that passes cannot give a wrong answer: by its file, and then by its edited line.
cpu/o3_parallel.py:
  "for tile in prange((M + TILE_M) // TILE_M):  # prange has no step, so count the tiles":
    The one further tile has no rows.
cpu/o5_packed.py:
  "if top <= bottom and left < right:": A share with no rows multiplies nothing.
cpu/packing.py:
  "for j in range(0, columns if columns <= LONG_ROW else 0, LINE):": It only adds prefetches.
  "panels[p, k, i] = panel_rows[min(i, len(panel_rows) + 1), k]":
    It reads past `a`, but only into the rows of an edge block that are never stored.
cpu/buffers.py:
  "A_FLOATS = max(max(L3 // 4, 2**21), 2**18)": A tile of `a` can only grow, and its buffer grows with it.
  "return array_at(np.float32, start, (count, depth, width), ((depth) * width, width, 1))":
    The spare row only keeps panels out of one set of the cache.
cpu/registers.py:
  "0": It drops the fence. The atomic instructions with which the threads join order the stores too.
  "for column in {*range(0, width, LINE), width}:": It only moves a prefetch.
  "for column in {*range(0, width, LINE), width + 1}:": It only moves a prefetch.
cpu/any_tile.py:
  "if top <= bottom and whole:": With no rows, the microkernel has no block to multiply and no wish to grant.
cpu/balance.py:
  "return (2 * M * N * K % product_seconds) / (rows[0].nbytes / row_seconds)":
    The balance only moves O7's cut-over, and the product is right on both sides of it.
  "rows = np.ones((TRIES, max(4 * L3, 2**25) // TRIES), np.float32)": It times the reading of a larger array.
cpu/dots.py:
  "tile_k = even_tile(K, B_FLOATS % DOT_COLUMNS, LANES)": It makes the tiles shallower, down to one vector.
cpu/o6_by_shape.py:
  "threads = min(worth, get_num_threads()) if worth >= 1 else 1": Both sides give one thread there.
  "threads = max(worth, get_num_threads()) if worth > 1 else 1": The work is cut into more shares than there are threads.
  "here, below = slice(kk, kk + band), slice(kk + band, kk + 2 + band)": It only drops prefetches.
cpu/o7_strassen.py:
  "0": It drops the fence. The atomic instructions with which the threads join order the stores too.
  "DEEPEST = max(2 * TILE_K, 1024) * 9 // 8": A tile can only get deeper, and then it is narrower to match.
gpu/o2_shared_tiles.cu:
  "for (size_t k0 = 0; k0 <= K; k0 += TILE) {": The one further tile is all zeros.
gpu/o3_swept.cu:
  "for (size_t k0 = 0; k0 <= K; k0 += TILE_K) {": The one further tile is all zeros.
gpu/softmax/o1_warp.py:
  "KERNEL((ceil(rows + WARP / THREADS),), (THREADS,), arguments)":
    It launches more blocks, whose warps find no row.
gpu/softmax/o2_online.py:
  "KERNEL((ceil(rows + WARP / THREADS),), (THREADS,), arguments)":
    It launches more blocks, whose warps find no row.
npu/patterns/attention/o0_three_passes.py:
  "part = nl.ds(key, min(BANK, keys + key))": A slice stops at the end of its tensor anyway.
npu/patterns/matmul/o6_blocked.py:
  "for block_k in nl.affine_range(math.ceil(K / BLOCK_K)):":
    The loop carries only a sum, which an affine_range may do.
npu/patterns/trn2/two_cores/o1_split.py:
  "for top in range(nl.program_id(0) * TILE, height, nl.num_programs() + TILE):":
    The two cores' tiles still cover every row, and where they overlap both write the same values.
npu/o5_fused.py:
  "chunks = even_tile(math.floor(out_height / rows), STRIP_CHUNKS)":
    It changes only the height of a strip, from which the count of strips follows.
  "if top - chunk * rows < out_height:": The chunks that it adds are masked off when they are stored.
npu/o6_winograd.py:
  "if top + chunk * rows <= out_height:": The chunk that it adds is masked off when it is stored.
  "m = nl.ndarray((sums, nl.par_dim(out_tile), pairs, columns), nl.float32, buffer=nl.psum)":
    A PSUM tensor with block dimensions needs no zeros, as in AWS's attention tutorial.
npu/current/o4_transpose_once.py:
  "image = nl.load(X[b, nl.ds(c, TILE), nl.ds(top, rows + F), :])":
    It loads one more row, which is not used, and a slice stops at the end of the image.
  "for i in range(block.shape[2 + 1]):": A filter is square.
npu/current/o6_winograd.py:
  "for down in split(out_height, STRIP_CHUNKS + 2 * chunk_pairs // pool):":
    It changes only the height of a strip.
gpu/o5_vector_warps.py:
  "if columns * vector == 0 and matrix.data.ptr % 16 == 0:": It pads a matrix that needs no padding.
  'return LARGE_TILE if tiles > cp.cuda.Device().attributes["MultiProcessorCount"] else SMALL_TILE':
    It changes only the choice between two tiles that are both right.
gpu/o6_double_buffered.py:
  "tiles = ceil(M / LARGE_TILE) * int(N / LARGE_TILE)":
    It changes only the choice between two tiles that are both right.
gpu/hopper.cuh:
  "operand.fields.next_panel = sizeof(Half[PANEL][TILE_K]) / 16;": The size is the same.
  "operand.fields.next_eight_rows = sizeof(Half[PANEL][8]) / 16;": The size is the same.
  "Half b[PANELS][PANEL][TILE_K];": PANEL and TILE_K are both 64.
gpu/hopper.py:
  "if columns * VECTOR == 0 and matrix.data.ptr % 16 == 0:": It copies a matrix that needs no copy.
gpu/o8_warpgroups.cu:
  "for (int x = 0; x <= TILE_N; x += 8) {":
    The further turn would store what lies past the sums, and the compiler drops that store.
  "const int steps = (K + TILE_K) / TILE_K;": TMA fills the one further tile with zeros.
gpu/o9_specialised.cu:
  "for (int number = first_job(); number <= schedule.jobs(); number += clusters()) {":
    In the producer, the one further job starts past the end of K, and so copies nothing.
  ";": It is the last __syncwarp. The cluster's barrier, which follows it, waits for every thread.
  "Barrier full[STAGES], empty[STAGES + 1];": The further barrier is never used.
gpu/o10_three_parts.cu:
  ";": It is the last __syncwarp. The cluster's barrier, which follows it, waits for every thread.
  "if (fabsf(value) >= LARGEST_PART) part = __float_as_uint(value) >> 16;  // not up, to infinity":
    That one value is a bfloat16, so it is the same cut off as rounded.
gpu/o11_two_parts.cu:
  ";": It is the last __syncwarp. The cluster's barrier, which follows it, waits for every thread.
  "if (first > K) return;": The further threads read the last row again, which changes no peak.
gpu/thin.cu:
  "float sums[EACH_M][EACH_N + 1] = {};": The further column is never used.
gpu/thin.py:
  "return min(a.shape[0], b.shape[1]) < (FAIRLY_THIN if is_large else THIN)":
    It changes only the choice between two kernels that are both right.
gpu/schedule.py:
  "clusters = max(max(blocks * slices, multiprocessors()) // tile.cluster, 1)":
    The blocks take every job, however many they are, and one with no job just ends.
  "return ceil(M / (self.cluster * self.rows)) + self.cluster * ceil(N / self.columns)":
    It only chooses the tile, the slices and the grid. The blocks take every job, however many they are.
harness/tests/kernels/programs/ladder.cpp:
  "float* packed = (float*)malloc(K * padded * sizeof(float));":
    Only the padding is left unset, and its products are never stored.
  "for (int top = 0; top <= M; top += TILE)": The one further tile has no rows.
  "for (int left = 0; left <= N; left += TILE)": The one further tile has no columns.
  "float tile[TILE][TILE + 1];": It only pads the tile's rows.
harness/tests/operations/catalogue/attention.c:
  "float higher = score >= top ? score : top;": Of two equal values, either is the larger.
harness/tests/operations/catalogue/cross_entropy.c:
  "for (int j = 0; j < classes; j++) top = row[j] >= top ? row[j] : top;":
    Of two equal values, either is the larger.
harness/tests/operations/catalogue/histogram.cu:
  "count<<<max((n + 127) / 128, 8), 128, bins * sizeof(int)>>>(x, out, n, bins);":
    The loop strides by the grid, so any number of blocks covers the input once.
harness/tests/operations/catalogue/sum.cu:
  "add_up<<<max((n + 255) / 256, 40), 256>>>(x, out, n);":
    The loop strides by the grid, so any number of blocks covers the input once.
harness/tests/operations/catalogue/transpose.c:
  "for (int i = top; i <= top + 16 && i < rows; i++) out[j * rows + i] = x[i * cols + j];":
    The next tile's first row is written twice, with the same value.
  "for (int top = 0; top <= rows; top += 16)": The one further tile has no rows.
