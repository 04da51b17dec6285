// Sort a table by any column, and filter its rows. Only text is read, and nothing is fetched.
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const NAMES = ["checkpoint", "model", "metric", "of", "over that of", "weakness"];

function isMissing(text) {
  return text === "" || text === "–";
}

function sortBy(table, heading) {
  const ascending = heading.getAttribute("aria-sort") !== "ascending";
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const textOf = (row) => row.cells[heading.cellIndex].textContent;
  const rows = [...table.tBodies[0].rows];
  const filled = rows.filter((row) => !isMissing(textOf(row)));
  const hasNumbers = filled.every((row) => !Number.isNaN(parseFloat(textOf(row))));
  const byNumber = (first, second) => parseFloat(first) - parseFloat(second);
  const compare = hasNumbers && !NAMES.includes(heading.textContent) ? byNumber : byName;
  filled.sort((first, second) => (ascending ? 1 : -1) * compare(textOf(first), textOf(second)));
  table.tBodies[0].append(...filled, ...rows.filter((row) => isMissing(textOf(row))));
}

function filterRows(box) {
  const query = box.querySelector("[type=search]").value.trim().toLowerCase();
  const onlyKept = box.querySelector("[type=checkbox]")?.checked;
  const rows = [...box.querySelector("tbody").rows];
  for (const row of rows) {
    const matches = [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(query));
    row.hidden = !matches || Boolean(onlyKept && !row.classList.contains("kept"));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  box.querySelector("output").value = `${shown} of ${rows.length} rows`;
}

for (const box of document.querySelectorAll(".table")) {
  const table = box.querySelector("table");
  for (const heading of table.tHead.rows[0].cells) {
    heading.addEventListener("click", () => sortBy(table, heading));
  }
  box.querySelector(".filter")?.addEventListener("input", () => filterRows(box));
}
