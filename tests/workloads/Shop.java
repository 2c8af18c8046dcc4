import jakarta.servlet.http.*;
import java.io.IOException;
import java.sql.*;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

/** Tomcat on the given port, with a page that updates and queries an H2 database. */
public class Shop extends HttpServlet {
    static final ThreadLocal<Connection> DATABASE = ThreadLocal.withInitial(() -> {
        try {
            return DriverManager.getConnection("jdbc:h2:mem:shop;DB_CLOSE_DELAY=-1");
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    });

    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
        try (Statement statement = DATABASE.get().createStatement()) {
            int item = (int) (Math.random() * 300);
            statement.executeUpdate("update items set sold = sold + 1 where id = " + item);
            ResultSet rows = statement.executeQuery("select kind, sum(sold) from items where id < " + item + " group by kind order by 2");
            while (rows.next()) response.getWriter().printf("%s %d%n", rows.getString(1), rows.getLong(2));
        } catch (SQLException error) {
            throw new IOException(error);
        }
    }

    public static void main(String[] args) throws Exception {
        DATABASE.get().createStatement().execute("create table items(id int primary key, kind varchar, sold int)"
            + " as select x, 'kind ' || mod(x, 9), 0 from system_range(0, 299)");
        Tomcat tomcat = new Tomcat();
        tomcat.setPort(Integer.parseInt(args[0]));
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "shop", new Shop());
        context.addServletMappingDecoded("/", "shop");
        tomcat.start();
        tomcat.getServer().await();
    }
}
