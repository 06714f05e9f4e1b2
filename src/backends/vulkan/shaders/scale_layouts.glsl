// The byte offset of a scale. In a padded layout, the operand is one long row of them all.
int scale_at(Row row, uint group) {
  Line line = line_of(kScale, row);
  uint r = index_of(row);
  uint place = group;
  if (option(kScaleLayout) == MORTAR_SCALE_LAYOUT_COLUMNS) place = group * call.padded_rows + r;
  if (option(kScaleLayout) == MORTAR_SCALE_LAYOUT_PACKED)
    place = (group & ~3u) * call.padded_rows + 4 * r + (group & 3);
  if (option(kScaleLayout) == MORTAR_SCALE_LAYOUT_SWIZZLED) {
    place = (r & ~127u) * call.padded_groups + (group & ~3u) * 128 + (r & 31) * 16 + (r & 96) / 8 +
            (group & 3);
  }
  return line.start + int(place) * line.step;
}
