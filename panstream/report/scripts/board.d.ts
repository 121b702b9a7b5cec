// What the page is given to draw. cards/parts.py makes these shapes, and explains their fields.
// A field that has its default value is left out.

interface Point {
  value: number;
  low: number;
  high: number | null;
  form?: "count" | "quantity" | "share" | "points" | "change";
  doubt?: "noisy" | "saturated" | "no share";
  signed?: boolean;
  unit?: string;
  label?: string;
}

interface Words {
  text: string;
  tone?: string;
  // The script adds these: the range, and what is said in its place where there is little room.
  detail?: string;
  margin?: string;
}

interface CardRow {
  label: string;
  cells: (Point | Words | Element)[];
  flags?: string[];
  note?: string;
  group?: string;
  // The script adds these.
  isNew?: boolean;
  bar?: SVGElement;
}

interface CardTable {
  headings: (string | Node)[];
  rows: CardRow[];
  barred?: boolean;
  // The script adds this: whether each row keeps to one line.
  compact?: boolean;
}

interface Fact {
  label: string;
  figure: Point | Words;
}

type Bin = [k: number, value: number, low: number, high: number | null];

interface Histogram {
  exactly: Bin[];
  atLeast: Bin[];
  curves: Record<string, number[]>;
}

interface Part {
  title?: string;
  kind?: string;
  facts?: Fact[];
  instead?: string;
  histogram?: Histogram;
  table?: CardTable;
  notes?: string[];
}

interface Moment {
  name: string;
  final: boolean;
  start?: number;
  end?: number;
  until?: number;
  utc?: number;
  against?: string;
  comparison?: Part;
}

interface Reading {
  moment: number;
  figures: Record<string, Point | undefined>;
  flags?: string[];
  missing?: string;
  change?: Point;
  isNew?: boolean;
  parts?: Part[];
  interims?: Reading[];
}

interface Track {
  key: string;
  label: string;
  fields: string;
  readings: Reading[];
  isRest?: boolean;
}

interface Gauge {
  label: string;
  addsUp?: boolean;
  beside?: string[];
  foreignFlags?: string[];
}

interface Card {
  kind: "ranking" | "funnel" | "cohorts";
  title: string;
  groups: number[];
  names?: string[];
  measures?: string[];
  cohorts?: { signedUp: Moment; moments: (number | null)[] }[];
  notes?: string[];
}

interface Query {
  key: string;
  name: string;
  zone: string;
  unit: string;
  moments: Moment[];
  measures: Record<string, Gauge>;
  headlines: string[];
  total: Track | null;
  groups: Track[];
  cards: Card[];
  slideMs?: number;
  isList?: boolean;
  source?: string;
  removed?: boolean;
}

interface Board {
  queries: Query[];
  rangeName: string;
  flags: Record<string, [title: string, meaning: string]>;
  isCut: boolean;
}
