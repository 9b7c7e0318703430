// The table of terms. Only the rows in view become elements, and always as text.
const rows = JSON.parse(document.getElementById("rows").textContent);
const [search, shown, more] = ["search", "shown", "more"].map((id) => document.getElementById(id));
const heads = [...document.querySelectorAll("#terms th")];
const FIRST_NUMBER = 3;
let most = 20;

function draw() {
  const words = search.value.toLowerCase().split(/\s+/);
  const found = rows.filter((row) => {
    const text = row.slice(0, FIRST_NUMBER).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const body = document.createElement("tbody");
  for (const row of found.slice(0, most)) {
    const line = body.insertRow();
    row.forEach((value, column) => {
      const cell = line.insertCell();
      cell.textContent = column > FIRST_NUMBER ? (value?.toFixed(3).replace("-0.000", "0.000") ?? "–") : value;
      cell.className = heads[column].className;
    });
  }
  document.querySelector("#terms tbody").replaceWith(body);
  shown.textContent = `${body.rows.length} of ${found.length} terms. Click a heading to sort.`;
  more.hidden = found.length <= most;
}

heads.forEach((head, column) => head.addEventListener("click", () => {
  const was = head.getAttribute("aria-sort");
  const falls = was ? was === "ascending" : column >= FIRST_NUMBER;
  heads.forEach((one) => one.removeAttribute("aria-sort"));
  head.setAttribute("aria-sort", falls ? "descending" : "ascending");
  rows.sort((a, b) => (falls ? -1 : 1) * ((a[column] > b[column]) - (a[column] < b[column])));
  draw();
}));
search.addEventListener("input", draw);
more.addEventListener("click", () => { most *= 5; draw(); });
draw();
