#version 460
// A thread for each of an example's sampled classes: its credit, from eight draws on their logits.

#include "common/nodes.glsl"
#include "common/threads.glsl"

int logit_sign(uint share_word, uint draw, uint j) {
  return 1 - 2 * int(((0x96U >> (draw & (j + 1))) ^ (share_word >> (16 + j))) & 1);
}

void run() {
  const place of = split_index(global_thread(), task.shape.examples);
  if (of.row >= sampled_classes) return;
  const uint members = task.shape.members;
  const address record = record_at(task.records, split_index(of.col, task.shape.count), members);
  const uint word = load_word(record, sampled_classes * members);
  int sum = 0;
  for (uint draw = 0; draw < 8; ++draw) {
    int total = 0;
    UNROLLED(j, rival_count)
    total += rival_term(32 * (logit_sign(word, draw, j) - logit_sign(word, draw, rival_count)));
    sum += rival_gain(total, word) * logit_sign(word, draw, of.row);
  }
  store_word(task.classes, global_thread(), load_word(record, of.row * members));
  store_half(task.credits, global_thread(), sum / 16);
}
