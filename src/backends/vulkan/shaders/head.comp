// per token: angles;  per head: load -> [normalise, round to x's type] -> rotate -> store
// y[a] = a * cos - b * sin;  y[b] = b * cos + a * sin
// With kStepwiseRope, the tables and both products are rounded to x's type.
//
// A team takes a run of one token's heads, and an invocation keeps its pairs' angles for all of
// them.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "call.glsl"
#include "operands.glsl"
#include "wide.glsl"
#include "angles.glsl"

INPUT(x, kInput)
INPUT(weight, kWeight)
INPUT(cos, kCos)
INPUT(sin, kSin)
OUTPUT(y, kOut)
INDICES(slots, kSlots)

#include "norm.glsl"

struct Token {
  Line cos;
  Line sin;
  bool is_refused;  // its rows are NaN
  bool is_mine;     // false if another dispatch has its tables' row bound
};

Token token_of(Row row) {
  Token token = Token(line_of(kCos, row), line_of(kSin, row), false, true);
  if (has(kCos) && has(kIndices)) {
    uvec2 id = indices_index(row, 0);
    token.is_refused = !is_entry(id);
    if (token.is_refused) faults[kBadId] = 1;
    move_to_entry(token.cos, kCos, token.is_refused ? 0 : id.x);
    token.is_mine = move_to_entry(token.sin, kSin, token.is_refused ? 0 : id.x);
  }
  if (has(kSlots)) {
    uvec2 slot = slots_index(row, 0);
    token.is_refused = !is_entry(slot) && !is_no_slot(slot);
    if (token.is_refused) faults[kBadSlot] = 1;
  }
  return token;
}

vec4 stepped(vec4 x) { return has(kStepwiseRope) ? rounded(option(kInput), x) : x; }

struct Rotation {
  Members cos;
  Members sin;
};

Rotation rotation_of(Row row, Token token, Span pairs) {
  Rotation rotation = Rotation(Members(vec4(NAN), vec4(NAN)), Members(vec4(NAN), vec4(NAN)));
  if (token.is_refused) return rotation;
  if (has(kCos)) {
    bool by_column = option(kTableLayout) == MORTAR_TABLE_COLUMN;
    Span first = by_column ? first_span(pairs, writes_zipped()) : pairs;
    Span second = second_span(pairs, writes_zipped());
    rotation.cos.a = cos_load(token.cos, first);
    rotation.sin.a = sin_load(token.sin, first);
    rotation.cos.b = by_column ? cos_load(token.cos, second) : rotation.cos.a;
    rotation.sin.b = by_column ? sin_load(token.sin, second) : rotation.sin.a;
    if (by_column && writes_zipped()) rotation = Rotation(unzip(rotation.cos), unzip(rotation.sin));
  } else {
    Angles angles = angles_of(row, pairs);
    rotation = Rotation(Members(angles.cos, angles.cos), Members(angles.sin, angles.sin));
  }
  return Rotation(Members(stepped(rotation.cos.a), stepped(rotation.cos.b)),
                  Members(stepped(rotation.sin.a), stepped(rotation.sin.b)));
}

vec4 value_of(Row row, Measure measure, Span span) {
  vec4 x = x_load(line_of(kInput, row), span);
  if (!has(kNormKind)) return x;
  vec4 weight = has(kWeight) ? weight_load(line_of(kWeight, row), span) : vec4(1);
  return rounded(option(kInput), normalized(measure, x, weight, vec4(0), false));
}

void rotate_pairs(Row row, Measure measure, Span pairs, Rotation rotation) {
  bool zipped = writes_zipped() || option(kPairing) == MORTAR_PAIRING_INTERLEAVE_HALF;
  Members x = Members(value_of(row, measure, first_span(pairs, zipped)),
                      value_of(row, measure, second_span(pairs, zipped)));
  if (zipped) x = unzip(x);
  Members y = Members(stepped(x.a * rotation.cos.a) + stepped(x.b * -rotation.sin.a),
                      stepped(x.b * rotation.cos.b) + stepped(x.a * rotation.sin.b));
  zipped = writes_zipped() || has(kKeepsZipped);
  if (zipped) y = zip(y);
  y_store(line_of(kOut, row), first_span(pairs, zipped), y.a);
  y_store(line_of(kOut, row), second_span(pairs, zipped), y.b);
}

void main() {
  Row row = own_row(0);
  Token token = token_of(row);
  Rotation rotation;
  uint step = 0;
  do {
    if (row.at.z >= call.inner || !token.is_mine) row.width = 0;
    Measure measure;
    if (has(kNormKind)) measure = measure_of(variance_of(row));
    uint chunks = row.width > 0 ? pair_chunks() : 0;
    uint first = 0;
    do {
      uint chunk = first + lane_in(call.row_threads);
      if (chunk >= chunks) continue;
      if (step == 0 || chunks > call.row_threads)
        rotation = rotation_of(row, token, pairs_of(chunk));
      rotate_pairs(row, measure, pairs_of(chunk), rotation);
    } while ((first += call.row_threads) < pair_chunks());
    Walk rest =
        walk_of(call.row_threads, 2 * call.pairs, call.width - 2 * call.pairs, row.width > 0);
    do {
      if (is_idle(rest)) continue;
      Span span = span_of(rest);
      y_store(line_of(kOut, row), span,
              token.is_refused ? vec4(NAN) : value_of(row, measure, span));
    } while (advance(rest));
    ++row.at.z;
  } while (++step < call.run);
}
