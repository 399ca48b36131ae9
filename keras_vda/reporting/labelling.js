// Names reach the page only through `append` and `textContent`, so they stay text.
const $ = (id) => document.getElementById(id);
const { storageKey, unknown, classes, questions, csvStart } = JSON.parse($("content").textContent);
const examples = new Map(classes);
const OVERVIEW = questions.length; // the position after the last image
// Nobody wants to press 1 for the class "7".
const classesAreDigits = classes.every(([name]) => /^[0-9]$/.test(name));
// Otherwise, a digit that begins a class's name is typed like a letter.
const isFree = (digit) => !classes.some(([name]) => name.startsWith(digit));
const DIGITS = [..."123456789"].filter((digit) => classesAreDigits || isFree(digit));
const unknownKey = !classesAreDigits && isFree("0") ? "0" : "?";
const AT_ONCE = 450; // milliseconds, in which nobody has judged the next image
const SAME_SPOT = 30; // pixels

// `history` has a position and its former answer for each answer or skip.
let state = { answers: questions.map(() => ""), position: 0, history: [] };
let isUnsaved = false;
let listed = []; // the choices on show
let selected = 0; // the one among them that Enter takes
let digitsAreText = false; // even in an empty search, which the person has just asked for
let recentDigits = { text: "", time: 0 }; // those that have just answered
let lastTap = null;

// Class names

// As `class_key` in data/names.py.
function classKey(name) {
  const number = /^([+-]?[0-9]+)(?:\.0*(?:[eE]\+00)?|,00?)?$/.exec(name.trim());
  if (number) return String(BigInt(number[1]));
  // JavaScript has no casefold. This round trip equals it, except on the dotless i.
  const fold = (letter) => letter.toLowerCase().toUpperCase().toLowerCase();
  return name.normalize("NFC").replace(/[^ı]/gu, fold).replace(/[\s_]+/g, " ").trim();
}

const searchKey = (name) => classKey(name).normalize("NFD").replace(/[\u0300-\u036f]/g, "");

function newClasses() {
  return [...new Set(state.answers)].filter((y) => y && y !== unknown && !examples.has(y));
}

function allClasses() {
  const [old, added] = [[...examples.keys()], newClasses()];
  // A new class gets a key, and moves the others' keys only if there are too few.
  const ordered = old.length < DIGITS.length ? [...old, ...added] : [...added, ...old];
  return [...new Set([...questions[state.position].likeliest, ...ordered])];
}

function suggestions() {
  const { likeliest } = questions[state.position];
  const free = [...DIGITS];
  return allClasses().map((name) => {
    const digit = () => (classesAreDigits ? DIGITS.concat("0").find((d) => d === name) : free.shift());
    return { name, key: name === unknown ? unknownKey : digit(), isLikely: likeliest.includes(name) };
  });
}

function matches(typed) {
  const names = [...new Set([...allClasses(), unknown])];
  const same = names.find((y) => y === typed) ?? names.find((y) => classKey(y) === classKey(typed));
  const wanted = searchKey(typed);
  const found = names.filter((y) => wanted.split(" ").every((word) => searchKey(y).includes(word)));
  const starting = found.filter((y) => searchKey(y).startsWith(wanted));
  const ranked = [...new Set([same ?? [], starting, found].flat())].map((name) => ({ name }));
  if (same) return ranked;
  const near = names.filter((y) => !found.includes(y) && isNearMiss(wanted, searchKey(y)));
  return [...ranked, ...near.map((name) => ({ name, isNear: true })), { name: typed, isNew: true }];
}

// By the edit distance, in which swapping two neighbours counts once.
function isNearMiss(a, b) {
  const rows = [[...Array(b.length + 1).keys()]];
  for (let i = 1; i <= a.length; i++) {
    const row = (rows[i] = [i]);
    for (let j = 1; j <= b.length; j++) {
      const swap = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] ? rows[i - 2][j - 2] + 1 : Infinity;
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + (a[i - 1] !== b[j - 1]), swap);
    }
  }
  return a.length > 2 && rows[a.length][b.length] <= Math.max(1, b.length / 4);
}

const tidy = (name) => name.normalize("NFC").replace(/\s+/g, " ").trim();

// Answers

function answer(name) {
  const { answers, position, history } = state;
  if (position === OVERVIEW) return;
  history.push([position, answers[position]]);
  answers[position] = name;
  isUnsaved = true;
  const next = answers.indexOf("", position);
  go(next < 0 ? OVERVIEW : next, `Image ${position + 1}: `, name || "no label");
}

function skip() {
  const { answers, position, history } = state;
  if (position === OVERVIEW) return;
  history.push([position, answers[position]]);
  go(position + 1);
}

function undo() {
  if (!state.history.length) return;
  const [position, former] = state.history.pop();
  state.answers[position] = former;
  isUnsaved = true;
  go(position, `Undone. Image ${position + 1}: `, former || "no label");
}

function go(position, status = "", name = "") {
  state.position = Math.min(Math.max(position, 0), OVERVIEW);
  $("status").replaceChildren(status, element("bdi", {}, name));
  $("search").value = "";
  $("search").blur();
  store();
  draw();
}

function store() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
    $("no-storage").hidden = true;
  } catch {
    $("no-storage").hidden = false;
  }
}

function restore() {
  try {
    const stored = JSON.parse(localStorage.getItem(storageKey));
    if (stored.answers.length === questions.length) state = stored;
  } catch {
    // Nothing is stored yet, or storage is refused, which `store` reports.
  }
}

// As `print_csv` in files.py.
function csvCell(text) {
  const guarded = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function save() {
  const typed = classKey(tidy($("search").value));
  if (typed && classKey(listed[0].name) !== typed) {
    $("status").textContent = "Not saved: first choose this image's class, or press Escape.";
    return;
  }
  if (typed) answer(listed[0].name);
  const rows = questions.map(({ path }, i) => `${csvCell(path)},${csvCell(state.answers[i])}\n`);
  const table = csvStart + rows.join("");
  const byteOrderMark = /[^\x00-\x7f]/.test(table) ? "\ufeff" : "";
  const href = URL.createObjectURL(new Blob([byteOrderMark, table], { type: "text/csv" }));
  element("a", { href, download: "labels.csv" }).click();
  isUnsaved = false;
  $("status").textContent = "Look for labels.csv in your downloads.";
}

// Drawing

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const picture = (src) => element("img", { src, alt: "", loading: "lazy" });

// A long name wraps after its underscores.
const nameElement = (name) =>
  element("bdi", {}, ...name.split(/(?<=_)/).flatMap((part) => [part, element("wbr", {})]));

function draw() {
  const { answers, position, history } = state;
  const isOver = position === OVERVIEW;
  $("heading").textContent = isOver ? "Your labels" : `Image ${position + 1} of ${questions.length}`;
  $("count").textContent = `${answers.filter(Boolean).length} labelled`;
  const stage = (y, i) => (i === position ? "current" : y && "labelled");
  $("progress").replaceChildren(...answers.map((y, i) => element("i", { className: stage(y, i) })));
  $("question").hidden = $("skip").disabled = $("unknown").disabled = isOver;
  $("overview").hidden = !isOver;
  $("undo").disabled = !history.length;
  $("clear").disabled = !answers[position];
  $("back").disabled = position === 0;
  $("skip").firstChild.textContent = answers[position] ? "Next" : "Skip";
  $("unknown").setAttribute("aria-pressed", answers[position] === unknown);
  if (isOver) drawOverview();
  else drawQuestion();
}

function drawQuestion() {
  const { path, image } = questions[state.position];
  $("image").src = image;
  $("image").hidden = !image;
  $("no-image").hidden = Boolean(image);
  // Its folder may name a class, and bias the answer.
  $("file").textContent = path.split(/\/|\\(?!udc)/).pop();
  $("file").title = path;
  drawChoices();
}

function drawChoices() {
  const typed = tidy($("search").value);
  listed = classKey(typed) ? matches(typed) : suggestions();
  const rows = listed.map(choiceButton);
  const likely = listed.filter((choice) => choice.isLikely).length;
  const heading = (text) => element("h2", { className: "muted" }, text);
  if (likely && likely < rows.length) rows.splice(likely, 0, heading("Other classes"));
  if (likely) rows.unshift(heading("Likeliest"));
  if (listed[0].isNear) rows.unshift(heading("Did you mean"));
  $("choices").replaceChildren(...rows);
  $("choices").scrollTop = 0;
  select(classKey(typed) && !listed[0].isNear ? 0 : -1); // a new class may be meant
  if (!typed) $("choices").querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
}

function choiceButton({ name, key, isLikely, isNew }) {
  // A class without source examples shows the other images that were given it here.
  const isAlike = (_, i) => state.answers[i] === name && i !== state.position;
  const alike = () => questions.filter(isAlike).map(({ image }) => image).filter(Boolean);
  const known = new Map(questions[state.position].nearest).get(name) ?? examples.get(name);
  const pictures = known?.length ? known : alike().slice(0, 3);
  const button = element(
    "button",
    { className: isLikely ? "large" : isNew ? "new" : "", onclick: () => answer(name) },
    element("kbd", {}, key ?? ""),
    element("span", { className: "name" }, nameElement(name)),
    ...pictures.map(picture),
  );
  button.setAttribute("aria-pressed", name === state.answers[state.position]);
  return button;
}

function select(index) {
  selected = index;
  const buttons = $("choices").querySelectorAll("button");
  buttons.forEach((button, i) => button.classList.toggle("selected", i === index));
  buttons[index]?.scrollIntoView({ block: "nearest" });
}

function drawOverview() {
  const left = state.answers.filter((y) => !y).length;
  $("summary").textContent = left ? `Skipped: ${left} of ${OVERVIEW}.` : "Every image has a label.";
  const cards = state.answers.map((name, i) =>
    element(
      "button",
      { className: name ? "" : "skipped", title: questions[i].path, onclick: () => go(i) },
      picture(questions[i].image),
      nameElement(name || "skipped"),
    ),
  );
  $("cards").replaceChildren(...cards);
}

// Input

const actions = {
  save,
  undo,
  clear: () => state.answers[state.position] && answer(""),
  back: () => go(state.position - 1),
  skip,
  unknown: () => answer(unknown),
};

function moveTo(index) {
  document.activeElement.closest("button")?.blur(); // or Enter would press that
  select(index);
}

function takeSelected() {
  if (selected >= 0) answer(listed[selected].name);
  else if ($("search").value) select(0);
}

function answerByKey(name, { key, timeStamp }) {
  const before = timeStamp - recentDigits.time < AT_ONCE ? recentDigits.text : "";
  answer(name);
  recentDigits = { text: before + key, time: timeStamp };
}

// Digits that a letter follows at once were no answers, but the start of a name such as 4x4.
function beginTyping({ timeStamp }) {
  const { text, time } = recentDigits;
  if (text && timeStamp - time < AT_ONCE) {
    [...text].forEach(undo);
    $("search").value = text;
  }
  recentDigits.text = "";
  $("search").focus(); // in time for the letter to land there
}

// What a key does; nothing if it is left to the browser.
function actionFor(event) {
  const { key, target } = event;
  const isTyping = target === $("search");
  if ((event.ctrlKey || event.metaKey) && !event.altKey) {
    return { s: save, z: !isTyping && !event.shiftKey && undo }[key.toLowerCase()];
  }
  if (event.isComposing || (event.altKey && key.length > 1)) return;
  const isAsking = state.position !== OVERVIEW;
  const listKeys = isAsking && {
    ArrowDown: () => moveTo((selected + 1) % listed.length),
    ArrowUp: () => moveTo((selected < 1 ? listed.length : selected) - 1),
    Escape: () => go(state.position),
    Enter: !target.closest("button") && takeSelected,
  };
  const choices = [...listed, { name: unknown, key: unknownKey }];
  const choice = isAsking && choices.find((each) => each.key === key);
  if (choice && !(isTyping && (digitsAreText || target.value))) return () => answerByKey(choice.name, event);
  if (isTyping) return listKeys[key];
  return {
    ...listKeys,
    Backspace: undo,
    Delete: actions.clear,
    ArrowLeft: actions.back,
    ArrowRight: actions.skip,
    "/": () => $("search").focus(),
  }[key];
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    // A key that is held down must not label one image after another.
    if (!/^[0-9]$/.test(event.key)) recentDigits.text = "";
    if (!event.repeat || event.key.startsWith("Arrow")) action();
  } else if (/^(\S|Dead|Process)$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    beginTyping(event);
  }
});
addEventListener(
  "click",
  (event) => {
    const button = event.detail && event.target.closest("button"); // a key's click has no detail
    if (!button) return;
    button.blur(); // or Enter would press it again
    const isRepeated =
      lastTap &&
      event.timeStamp - lastTap.timeStamp < AT_ONCE &&
      Math.hypot(event.x - lastTap.x, event.y - lastTap.y) < SAME_SPOT;
    if (isRepeated && button.matches("#choices *, #unknown, #clear")) event.stopPropagation();
    else lastTap = event;
  },
  { capture: true },
);
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
$("search").onfocus = $("search").onclick = () => (digitsAreText = true);
$("search").oninput = () => {
  digitsAreText = false;
  drawChoices();
};
$("finder").onsubmit = (event) => {
  event.preventDefault(); // a phone's keyboard may submit without a key event
  takeSelected();
};
// The same page in another tab would otherwise overwrite these answers with its older ones.
addEventListener("storage", ({ key }) => {
  if (key !== storageKey) return;
  restore();
  draw();
});
addEventListener("beforeunload", (event) => {
  if (isUnsaved && !$("no-storage").hidden) event.preventDefault();
});

$("unknown").lastChild.textContent = unknownKey;
$("progress").style.setProperty("--count", questions.length);
restore();
go(state.position);
